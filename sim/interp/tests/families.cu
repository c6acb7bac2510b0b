// Each case is an expression for the device, and the same value in plain C. `scripts/ptx.py` compiles the first to
// families.ptx, and the test compiles the second with host.c. A thread has the inputs a, b and c, and a block has 64.

#ifdef __CUDACC__
typedef unsigned long long u64;
typedef long long s64;
typedef unsigned u32;
typedef unsigned short u16;
#define SHARED __device__ __noinline__
#define FAMILY(name) \
    __device__ __forceinline__ void name##_cases(u64 a, u64 b, u64 c, u32 t, u64 *out); \
    extern "C" __global__ void name(u64 *rows) { \
        u64 *row = rows + (blockIdx.x * blockDim.x + threadIdx.x) * 128; \
        name##_cases(row[0], row[1], row[2], threadIdx.x, row + 3); \
    } \
    __device__ __forceinline__ void name##_cases(u64 a, u64 b, u64 c, u32 t, u64 *out)
#define PUT(type, value) { type result = (value); *(type *)out++ = result; }
#define WORD(device, host) PUT(u32, device)
#define LONG(device, host) PUT(u64, device)
#define FLOAT(device, host) PUT(float, device)
#define DOUBLE(device, host) PUT(double, device)
#define NEAR FLOAT
#define HALF(format, device, host) WORD(device, host)
#define as_float __uint_as_float
#define as_double __longlong_as_double
// One instruction. Its operands are given as constraints and values.
#define PTX(type, kind, text, ...) [&] { type r; asm volatile(text : kind(r) : __VA_ARGS__); return r; }()
#define R(text, ...) PTX(u32, "=r", text, __VA_ARGS__)
#define H(text, ...) PTX(u16, "=h", text, __VA_ARGS__)
#define F(text, ...) PTX(float, "=f", text, __VA_ARGS__)
#define ALL 0xffffffff
#endif

#define SAME(kind, both) kind(both, both)
#define INPUTS \
    u32 ua = a, ub = b, uc = c; \
    int ia = a, ib = b, ic = c; \
    s64 la = a, lb = b; \
    u16 ha = a, hb = b, hc = c; \
    float fa = as_float(a), fb = as_float(b), fc = as_float(c); \
    double da = as_double(a), db = as_double(b), dc = as_double(c)
#define MODES(each, ...) \
    each(rn, FE_TONEAREST, __VA_ARGS__); each(rz, FE_TOWARDZERO, __VA_ARGS__); \
    each(ru, FE_UPWARD, __VA_ARGS__); each(rd, FE_DOWNWARD, __VA_ARGS__)
#define ROUNDED(suffix, mode, kind, name, arguments, host) kind(name##suffix arguments, IN(mode, host))

FAMILY(integers) {
    INPUTS;
    SAME(WORD, ua + ub); SAME(WORD, ua * ub - uc); SAME(LONG, a * b + c); SAME(LONG, a - b); SAME(LONG, -a);
    SAME(LONG, (s64)ia * ib); SAME(LONG, (u64)ua * ub + c); SAME(WORD, (short)a * (short)b); SAME(WORD, (u16)(ha + hb));
    SAME(WORD, ub ? ua / ub : 0); SAME(WORD, ub ? ua % ub : 0); SAME(LONG, b ? a / b : 0); SAME(LONG, b ? a % b : 0);
    SAME(WORD, ib && ib != -1 ? ia / ib : 0); SAME(WORD, ib && ib != -1 ? ia % ib : 0);
    SAME(LONG, lb && lb != -1 ? la / lb : 0); SAME(LONG, lb && lb != -1 ? la % lb : 0); SAME(WORD, ia / 7); SAME(LONG, a % 10);
    SAME(WORD, ia < ib ? ia : ib); SAME(WORD, ua > ub ? ua : ub); SAME(LONG, la > lb ? la : lb); SAME(LONG, a < b ? a : b);
    SAME(WORD, (ia < ib) + 2 * (ua <= ub) + 4 * (la >= lb) + 8 * (a > b) + 16 * (ha == hb) + 32 * (ia > ib && a != c));
    SAME(LONG, (signed char)a); SAME(LONG, (short)a); SAME(LONG, ia); SAME(LONG, (unsigned char)a);
    WORD(abs(ia), ia < 0 ? -ua : ua);
    WORD(__mulhi(ia, ib), (s64)ia * ib >> 32);
    WORD(__umulhi(ua, ub), (u64)ua * ub >> 32);
    LONG(__mul64hi(la, lb), (__int128)la * lb >> 64);
    LONG(__umul64hi(a, b), (unsigned __int128)a * b >> 64);
    WORD(__mul24(ia, ib), (s64)((int)(ua << 8) >> 8) * ((int)(ub << 8) >> 8));
    WORD(__umul24(ua, ub), (ua & 0xffffff) * (ub & 0xffffff));
    WORD(__sad(ia, ib, uc), llabs((s64)ia - ib) + uc);
    WORD(R("add.sat.s32 %0, %1, %2;", "r"(ia), "r"(ib)), (s64)clamp((double)ia + ib, INT_MIN, INT_MAX));
    WORD(R("{ .reg .u32 t; add.cc.u32 t, %1, %2; addc.u32 %0, %3, 0; }", "r"(ua), "r"(ub), "r"(uc)), uc + (ua + ub < ua));
    WORD(R("{ .reg .u32 t; sub.cc.u32 t, %1, %2; subc.u32 %0, %3, 0; }", "r"(ua), "r"(ub), "r"(uc)), uc - (ua < ub));
    WORD(R("{ .reg .u32 t; mad.lo.cc.u32 t, %1, %2, %3; madc.hi.u32 %0, %1, %2, 0; }", "r"(ua), "r"(ub), "r"(uc)),
         ((u64)ua * ub + uc) >> 32);
    SAME(LONG, c ? (unsigned __int128)a * b % c : 0); SAME(LONG, c ? (unsigned __int128)a * b / c : 0);
    WORD(__dp4a(ia, ib, ic), uc + SUM(i, 4, (signed char)(a >> 8 * i) * (signed char)(b >> 8 * i)));
    WORD(__dp4a(ua, ub, uc), uc + SUM(i, 4, (ua >> 8 * i & 255) * (ub >> 8 * i & 255)));
    WORD(__dp2a_hi(ia, ib, ic), uc + SUM(i, 2, (short)(a >> 16 * i) * (signed char)(b >> (16 + 8 * i))));
    WORD(__vsubss4(ua, ub), SUM(i, 4, ((s64)clamp((signed char)(a >> 8 * i) - (signed char)(b >> 8 * i), -128, 127) & 255) << 8 * i));
    WORD(__vabsdiffu4(ua, ub), SUM(i, 4, llabs((s64)(ua >> 8 * i & 255) - (ub >> 8 * i & 255)) << 8 * i));
    WORD(__vcmpeq4(ua, ub), SUM(i, 4, ((ua ^ ub) >> 8 * i & 255 ? 0 : 255u) << 8 * i));
}

FAMILY(bits) {
    INPUTS;
    SAME(LONG, (a & b) | (~a ^ c)); SAME(WORD, ua << (ub & 31)); SAME(WORD, ua >> (ub & 31)); SAME(WORD, ia >> (ub & 31));
    SAME(LONG, a << (b & 63)); SAME(LONG, a >> (b & 63)); SAME(LONG, la >> (b & 63)); SAME(WORD, ua >> 5 & 127);
    SAME(LONG, a << 13 | a >> 51); SAME(WORD, (short)a >> (ub & 15));
    WORD(R("shl.b32 %0, %1, %2;", "r"(ua), "r"(ub)), ub > 31 ? 0 : ua << ub);
    WORD(R("shr.u32 %0, %1, %2;", "r"(ua), "r"(ub)), ub > 31 ? 0 : ua >> ub);
    WORD(R("shr.s32 %0, %1, %2;", "r"(ua), "r"(ub)), ia >> (ub > 31 ? 31 : ub));
    WORD(__popc(ua), __builtin_popcount(ua));
    WORD(__popcll(a), __builtin_popcountll(a));
    WORD(__clz(ia), ua ? __builtin_clz(ua) : 32);
    WORD(__clzll(la), a ? __builtin_clzll(a) : 64);
    WORD(__ffs(ia), __builtin_ffs(ia));
    WORD(__ffsll(la), __builtin_ffsll(la));
    WORD(__brev(ua), SUM(i, 32, (ua >> i & 1) << (31 - i)));
    LONG(__brevll(a), SUM(i, 64, (a >> i & 1) << (63 - i)));
    WORD(__byte_perm(ua, ub, uc), SUM(i, 4, (((u64)ub << 32 | ua) >> 8 * (uc >> 4 * i & 7) & 255) << 8 * i));
    WORD(__funnelshift_l(ua, ub, uc), ((u64)ub << 32 | ua) << (uc & 31) >> 32);
    WORD(__funnelshift_rc(ua, ub, uc), ((u64)ub << 32 | ua) >> (uc > 32 ? 32 : uc));
    WORD(R("lop3.b32 %0, %1, %2, %3, 0xea;", "r"(ua), "r"(ub), "r"(uc)), (ua & ub) | uc);
    WORD(R("bfind.s32 %0, %1;", "r"(ua)), ia == 0 || ia == -1 ? -1 : 31 - __builtin_clz(ia < 0 ? ~ua : ua));
    WORD(R("bfe.u32 %0, %1, %2, %3;", "r"(ua), "r"(ub & 63), "r"(uc & 63)), (u64)ua >> (ub & 63) & ((1ull << (uc & 63)) - 1));
    WORD(R("bfe.s32 %0, %1, %2, 6;", "r"(ua), "r"(ub & 63)), (s64)((u64)((s64)ia >> (ub & 63)) << 58) >> 58);
    WORD(R("bfi.b32 %0, %1, %2, %3, 9;", "r"(ua), "r"(ub), "r"(uc & 63)), (ub & ~(511ull << (uc & 63))) | (a & 511) << (uc & 63));
    WORD(R("{ .reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {h, l}; }", "r"(ua)), ua << 16 | ua >> 16);
}

FAMILY(floats) {
    INPUTS;
    MODES(ROUNDED, FLOAT, __fadd_, (fa, fb), fa + fb);
    MODES(ROUNDED, FLOAT, __fsub_, (fa, fb), fa - fb);
    MODES(ROUNDED, FLOAT, __fmul_, (fa, fb), fa * fb);
    MODES(ROUNDED, FLOAT, __fdiv_, (fa, fb), fa / fb);
    MODES(ROUNDED, FLOAT, __frcp_, (fa), 1 / fa);
    MODES(ROUNDED, FLOAT, __fsqrt_, (fa), sqrtf(fa));
    MODES(ROUNDED, FLOAT, __fmaf_, (fa, fb, fc), fmaf(fa, fb, fc));
    MODES(ROUNDED, DOUBLE, __dadd_, (da, db), da + db);
    MODES(ROUNDED, DOUBLE, __dmul_, (da, db), da * db);
    MODES(ROUNDED, DOUBLE, __ddiv_, (da, db), da / db);
    MODES(ROUNDED, DOUBLE, __drcp_, (da), 1 / da);
    MODES(ROUNDED, DOUBLE, __dsqrt_, (da), sqrt(da));
    MODES(ROUNDED, DOUBLE, __fma_, (da, db, dc), fma(da, db, dc));
    SAME(FLOAT, -fa); SAME(FLOAT, fabsf(fa)); SAME(DOUBLE, -fabs(da)); SAME(FLOAT, copysignf(fa, fb)); SAME(DOUBLE, copysign(da, db));
    SAME(WORD, (fa < fb) + 2 * !(fa <= fb) + 4 * (fa == fb) + 8 * (fa != fb) + 16 * (da >= db) + 32 * !(da > db));
    SAME(WORD, !isnan(fa) + 2 * !isinf(da) + 4 * !isfinite(fa));
    FLOAT(fminf(fa, fb), fa != fa ? fb : fb < fa || (fb == fa && signbit(fb)) ? fb : fa);
    DOUBLE(fmax(da, db), da != da ? db : db > da || (db == da && !signbit(db)) ? db : da);
    FLOAT(__saturatef(fa), fa > 0 ? fminf(fa, 1) : 0);
    FLOAT(F("add.ftz.f32 %0, %1, %2;", "f"(fa), "f"(fb)), flush(flush(fa) + flush(fb)));
    FLOAT(F("max.NaN.f32 %0, %1, 0f3f800000;", "f"(fa)), fa != fa ? fa : fmaxf(fa, 1));
    NEAR(F("ex2.approx.f32 %0, %1;", "f"(fa)), exp2f(fa));
    NEAR(F("lg2.approx.f32 %0, %1;", "f"(fa)), log2f(fa));
    NEAR(F("sin.approx.f32 %0, %1;", "f"(fa)), sinf(fa));
    NEAR(F("cos.approx.f32 %0, %1;", "f"(fa)), cosf(fa));
    NEAR(F("tanh.approx.f32 %0, %1;", "f"(fa)), tanhf(fa));
    NEAR(rsqrtf(fa), 1 / sqrt(fa));
    // These come from NVIDIA's own library, as long runs of other instructions.
    SAME(NEAR, expf(fa)); SAME(NEAR, logf(fa)); SAME(NEAR, cosf(fa)); SAME(NEAR, log(da)); SAME(NEAR, erff(fa));
}

FAMILY(conversions) {
    INPUTS;
    MODES(ROUNDED, WORD, __float2int_, (fa), fa != fa ? 0 : (s64)clamp(nearbyintf(fa), INT_MIN, INT_MAX));
    MODES(ROUNDED, WORD, __float2uint_, (fa), fa != fa ? 0 : (s64)clamp(nearbyintf(fa), 0, UINT_MAX));
    MODES(ROUNDED, WORD, __double2int_, (da), da != da ? INT_MIN : (s64)clamp(nearbyint(da), INT_MIN, INT_MAX));
    MODES(ROUNDED, LONG, __double2ll_, (da), !(da > -0x1p63) ? LLONG_MIN : da >= 0x1p63 ? LLONG_MAX : llrint(da));
    MODES(ROUNDED, FLOAT, __int2float_, (ia), (float)ia);
    MODES(ROUNDED, FLOAT, __uint2float_, (ua), (float)(long double)ua);
    MODES(ROUNDED, FLOAT, __ull2float_, (a), (float)(long double)a);
    MODES(ROUNDED, DOUBLE, __ll2double_, (la), (double)la);
    MODES(ROUNDED, DOUBLE, __ull2double_, (a), (double)(long double)a);
    MODES(ROUNDED, FLOAT, __double2float_, (da), (float)da);
    SAME(DOUBLE, fa); SAME(FLOAT, (short)a); SAME(FLOAT, (unsigned char)a); SAME(DOUBLE, ua);
    SAME(FLOAT, floorf(fa)); SAME(FLOAT, ceilf(fa)); SAME(FLOAT, truncf(fa)); SAME(DOUBLE, rint(da)); SAME(FLOAT, roundf(fa));
    WORD(R("cvt.sat.s8.s32 %0, %1;", "r"(ia)), (s64)clamp(ia, -128, 127));
    WORD(H("cvt.sat.u16.s32 %0, %1;", "r"(ia)), (s64)clamp(ia, 0, 65535));
    WORD(R("cvt.pack.sat.s16.s32 %0, %1, %2;", "r"(ia), "r"(ib)),
         (u32)(s64)clamp(ia, -32768, 32767) << 16 | (u16)(s64)clamp(ib, -32768, 32767));
}

FAMILY(halves) {
    INPUTS;
    HALF(F16, H("cvt.rn.f16.f32 %0, %1;", "f"(fa)), fa);
    HALF(F16, H("cvt.rz.f16.f32 %0, %1;", "f"(fa)), IN(FE_TOWARDZERO, narrow(F16, fa)));
    HALF(F16, H("cvt.rm.f16.f32 %0, %1;", "f"(fa)), IN(FE_DOWNWARD, narrow(F16, fa)));
    HALF(F16, H("cvt.rn.f16.f64 %0, %1;", "d"(da)), da);
    HALF(F16, H("cvt.rn.f16.s32 %0, %1;", "r"(ia)), ia);
    HALF(BF16, H("cvt.rn.bf16.f32 %0, %1;", "f"(fa)), fa);
    HALF(BF16, H("cvt.rz.bf16.f32 %0, %1;", "f"(fa)), IN(FE_TOWARDZERO, narrow(BF16, fa)));
    HALF(BF16, R("cvt.rn.bf16x2.f32 %0, %1, %2;", "f"(fa), "f"(fb)) >> 16, fa);
    HALF(F16, R("cvt.rn.f16x2.f32 %0, %1, %2;", "f"(fa), "f"(fb)) & 0xffff, fb);
    HALF(E5M2, H("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;", "f"(fa), "f"(fb)) >> 8, fa != fa ? fa : clamp(fa, -57344, 57344));
    FLOAT(F("cvt.f32.f16 %0, %1;", "h"(ha)), widen(F16, ha));
    HALF(F16, H("add.f16 %0, %1, %2;", "h"(ha), "h"(hb)), widen(F16, ha) + widen(F16, hb));
    HALF(F16, H("mul.f16 %0, %1, %2;", "h"(ha), "h"(hb)), widen(F16, ha) * widen(F16, hb));
    HALF(F16, R("sub.f16x2 %0, %1, %2;", "r"(ua), "r"(ub)) >> 16, widen(F16, ua >> 16) - widen(F16, ub >> 16));
    HALF(F16, R("neg.f16x2 %0, %1;", "r"(ua)) >> 16, -widen(F16, ua >> 16));
    HALF(F16, R("fma.rn.f16x2 %0, %1, %2, %3;", "r"(ua), "r"(ub), "r"(uc)) & 0xffff, fused(widen(F16, ha), widen(F16, hb), widen(F16, hc)));
    HALF(BF16, H("fma.rn.bf16 %0, %1, %2, %3;", "h"(ha), "h"(hb), "h"(hc)), fused(widen(BF16, ha), widen(BF16, hb), widen(BF16, hc)));
    WORD(R("{ .reg .pred p; setp.lt.f16 p, %1, %2; selp.u32 %0, 1, 0, p; }", "h"(ha), "h"(hb)), widen(F16, ha) < widen(F16, hb));
    WORD(R("set.geu.u32.f16x2 %0, %1, %2;", "r"(ua), "r"(ub)),
         SUM(i, 2, widen(F16, ua >> 16 * i) < widen(F16, ub >> 16 * i) ? 0 : 0xffffu << 16 * i));
}

// On the host, LANE(i) and THREAD(i) are the input `a` of another lane of the warp, or thread of the block.
FAMILY(warps) {
    INPUTS;
    u32 lane = t % 32, by = ub % 32;
    WORD(__shfl_sync(ALL, ua, by), LANE(by));
    WORD(__shfl_sync(ALL, ua, by, 8), LANE(lane / 8 * 8 + by % 8));
    WORD(__shfl_up_sync(ALL, ua, by), LANE(by > lane ? lane : lane - by));
    WORD(__shfl_up_sync(ALL, ua, 3, 16), LANE(lane % 16 < 3 ? lane : lane - 3));
    WORD(__shfl_down_sync(ALL, ua, by, 16), LANE(lane % 16 + by > 15 ? lane : lane + by));
    LONG(__shfl_xor_sync(ALL, a, by), LANE(lane ^ by));
    WORD(__ballot_sync(ALL, a & 1), SUM(i, 32, (LANE(i) & 1) << i));
    WORD(__any_sync(ALL, ua == 1), SUM(i, 32, (u32)LANE(i) == 1) > 0);
    WORD(__all_sync(ALL, ua != 1), SUM(i, 32, (u32)LANE(i) == 1) == 0);
    WORD(__uni_sync(ALL, ua == 1), SUM(i, 32, (u32)LANE(i) == 1) % 32 == 0);
    WORD(__match_any_sync(ALL, ua & 3), SUM(i, 32, (u64)((LANE(i) & 3) == (a & 3)) << i));
    WORD(__reduce_add_sync(ALL, ua), SUM(i, 32, LANE(i)));
    WORD(__reduce_max_sync(ALL, ia) == ia, SUM(i, 32, (int)LANE(i) > ia) == 0);
    // Only the lanes with an odd input take part.
    WORD([&] { u32 odd = __ballot_sync(ALL, a & 1); return a & 1 ? __reduce_add_sync(odd, ua) : 0; }(),
         a & 1 ? SUM(i, 32, LANE(i) & 1 ? LANE(i) : 0) : 0);
    WORD(__syncthreads_count(a & 1), SUM(i, 64, THREAD(i) & 1));
    WORD(__syncthreads_or(ua == 1) != 0, SUM(i, 64, (u32)THREAD(i) == 1) > 0);
}

#ifdef __CUDACC__
__constant__
#endif
short primes[5] = {2, 3, -5, 7, 11};
#ifdef __CUDACC__
__device__
#endif
const char *words[2] = {"ebb", "flood"};

typedef struct { char small; double wide; int parts[3]; } Record;
typedef u32 (*Operation)(u32);

SHARED Record turn(Record record, u32 by) { record.parts[by % 3] += record.small; record.wide *= 2; return record; }
SHARED u32 fibonacci(u32 n) { return n < 2 ? n : fibonacci(n - 1) + 3 * fibonacci(n - 2); }
SHARED u32 twice(u32 n) { return 2 * n; }
SHARED u32 through(const u32 *anywhere) { return *anywhere + 1; }
SHARED u32 collatz(u32 n) {
    u32 steps = 0;
    for (; n > 1; steps++) {
        switch (n % 4) {
        case 0: n /= 4; break;
        case 1: n = 3 * n + 1; continue;
        case 2: n /= 2; break;
        default: if (steps > 40) return n; n += 1;
        }
    }
    return steps;
}

FAMILY(control) {
    INPUTS;
    Record record = {(char)(a & 63), ib, {1, ic / 2, 3}};
    Operation operations[3] = {twice, collatz, fibonacci};
    u32 own[5] = {ua, ub, uc, 4, 5};
    SAME(WORD, turn(record, ub).parts[uc % 3]); SAME(DOUBLE, turn(record, ub).wide);
    SAME(WORD, fibonacci(ua % 9)); SAME(WORD, collatz(ua % 1000)); SAME(WORD, operations[ub % 3](ua % 8));
    SAME(WORD, primes[ua % 5]); SAME(WORD, words[ua % 2][ub % 3]); SAME(WORD, through(own + uc % 5));
}

#ifdef __CUDACC__
// An atomic on a cell of the thread's own, in global memory: the old value plus twice the new one.
#define ATOMIC(type, first, call) [&] { type *p = (type *)out; *p = first; type old = call; return old + 2 * *(volatile type *)p; }()
#endif

FAMILY(memory) {
    INPUTS;
#ifdef __CUDACC__
    __shared__ __align__(16) u64 all[64], staged[64][2];
    __shared__ u32 bins[4];
    extern __shared__ signed char bytes[];
    all[t] = a, bytes[t] = a, bins[t % 4] = 0;
    __syncthreads();
    atomicAdd(&bins[ua % 4], ua);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;"
                 :: "r"((u32)__cvta_generic_to_shared(staged[t])), "l"(out - 3), "r"(ub % 17) : "memory");
    __syncthreads();
#endif
    LONG(all[ub % 64], THREAD(ub % 64));
    LONG(bytes[ub % 64], (signed char)THREAD(ub % 64));
    WORD(((uint4 *)all)[ub % 32].w, THREAD(ub % 32 * 2 + 1) >> 32);
    WORD(through(a & 1 ? (u32 *)&all[ub % 64] : (u32 *)(out - 6)), (a & 1 ? THREAD(ub % 64) : a) + 1);
    WORD(bins[ub % 4], SUM(i, 64, THREAD(i) % 4 == ub % 4 ? THREAD(i) : 0));
    LONG(staged[t][0], ub % 17 < 8 ? a & ((1ull << ub % 17 * 8) - 1) : a);
    WORD(ATOMIC(u32, ua, atomicSub(p, ub)), ua + 2 * (ua - ub));
    WORD(ATOMIC(int, ia, atomicMin(p, ib)), ua + 2 * (u32)(ia < ib ? ia : ib));
    LONG(ATOMIC(u64, a, atomicMax(p, b)), a + 2 * (a > b ? a : b));
    WORD(ATOMIC(u32, ua, atomicInc(p, ub)), ua + 2 * (ua >= ub ? 0 : ua + 1));
    WORD(ATOMIC(u32, ua, atomicDec(p, ub)), ua + 2 * (ua == 0 || ua > ub ? ub : ua - 1));
    WORD(ATOMIC(u32, ua, atomicCAS(p, ub, uc)), ua + 2 * (ua == ub ? uc : ua));
    LONG(ATOMIC(u64, a, atomicExch(p, b)), a + 2 * b);
    LONG(ATOMIC(u64, a, atomicXor(p, b)), a + 2 * (a ^ b));
    DOUBLE(ATOMIC(double, da, atomicAdd(p, db)), da + 2 * (da + db));
}

// Thread i gives elements 4i to 4i + 3 of a 16 by 16 matrix M of small integers. The product is M times the transpose of
// its first 8 rows, or for `.trans`, times its first 8 columns.
FAMILY(matrices) {
    u32 row = t % 32 / 4, column = t % 4 * 2;
#ifdef __CUDACC__
    __shared__ __align__(16) u16 m[16][16];
    __shared__ __align__(16) signed char small[16][16];
    for (int i = 0; i < 4; i++) {
        int value = (int)(a >> 4 * i & 15) - 8;
        m[t / 4][t % 4 * 4 + i] = H("cvt.rn.f16.s32 %0, %1;", "r"(value)), small[t / 4][t % 4 * 4 + i] = value;
    }
    __syncthreads();
    u32 x[4], y[2], z[2];
    float d[4], e[4];
    int n[4];
    auto at = [&](int row, int column) { return (u32)__cvta_generic_to_shared(&m[row][column]); };
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(at(t % 16, t % 32 / 16 * 8)));
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(y[0]), "=r"(y[1]) : "r"(at(t % 8, t & 8)));
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];" : "=r"(z[0]), "=r"(z[1]) : "r"(at(t % 16, 0)));
#define MMA(d, y) asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, %10, %10};" \
    : "=f"(d[0]), "=f"(d[1]), "=f"(d[2]), "=f"(d[3]) : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]), "f"(0.5f))
    MMA(d, y);
    MMA(e, z);
    u32 top = *(u32 *)&small[row][column * 2], bottom = *(u32 *)&small[row + 8][column * 2];
    asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%4}, {%6, %6, %6, %6};"
                 : "=r"(n[0]), "=r"(n[1]), "=r"(n[2]), "=r"(n[3]) : "r"(top), "r"(bottom), "r"(1));
#endif
#define M(row, column) ((s64)(THREAD((row) * 4 + (column) / 4) >> (column) % 4 * 4 & 15) - 8)
    for (int i = 0; i < 4; i++) {
        FLOAT(d[i], 0.5 + (s64)SUM(k, 16, M(row + i / 2 * 8, k) * M(column + i % 2, k)));
        FLOAT(e[i], 0.5 + (s64)SUM(k, 16, M(row + i / 2 * 8, k) * M(k, column + i % 2)));
        WORD(n[i], 1 + SUM(k, 16, M(row + i / 2 * 8, k) * M(column + i % 2, k)));
    }
}
