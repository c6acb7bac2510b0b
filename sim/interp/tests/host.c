// Reads the rows that a family's kernel has filled in, and prints each case whose value is not the host's.
#include <fenv.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned long long u64;
typedef long long s64;
typedef unsigned u32;
typedef unsigned short u16;

static u64 block[64][128], cases, wrong;

static float as_float(u32 bits) { float value; memcpy(&value, &bits, 4); return value; }
static double as_double(u64 bits) { double value; memcpy(&value, &bits, 8); return value; }
static double clamp(double value, double least, double most) { return value < least ? least : value > most ? most : value; }
static float flush(float value) { return fpclassify(value) == FP_SUBNORMAL ? copysignf(0, value) : value; }

#define IN(mode, value) ({ fesetround(mode); volatile __typeof__(value) rounded = (value); fesetround(FE_TONEAREST); rounded; })
#define SUM(i, count, term) ({ u64 sum = 0; for (u32 i = 0; i < (count); i++) sum += (term); sum; })
#define THREAD(i) block[i][0]
#define LANE(i) THREAD(t / 32 * 32 + (i))

typedef struct { int exponent, fraction; } Format;
static const Format F16 = {5, 10}, BF16 = {8, 7}, E5M2 = {5, 2};

static double widen(Format f, u32 bits) {
    int top = (1 << f.exponent) - 1, exponent = bits >> f.fraction & top, fraction = bits & ((1 << f.fraction) - 1);
    double size = exponent == top ? (fraction ? NAN : INFINITY)
                                  : ldexp(fraction + (exponent ? 1 << f.fraction : 0), (exponent ? exponent : 1) - top / 2 - f.fraction);
    return bits >> (f.exponent + f.fraction) & 1 ? -size : size;
}

// Adding a large number makes the processor round at the format's last place, in the current mode.
static double narrow(Format f, double value) {
    int bias = (1 << (f.exponent - 1)) - 1, mode = fegetround();
    double largest = ldexp(2 - ldexp(1, -f.fraction), bias);
    if (!isfinite(value) || value == 0) return value;
    double large = copysign(ldexp(1, clamp(ilogb(value), 1 - bias, bias + 1) + 52 - f.fraction), value);
    double size = fabs(value) > 2 * largest ? INFINITY : fabs(value + large - large);
    int stays = mode == FE_TOWARDZERO || mode == (value > 0 ? FE_DOWNWARD : FE_UPWARD);
    return copysign(size <= largest ? size : stays ? largest : INFINITY, value);
}

// Of the two neighbours of an inexact result, the odd one is safe to round again.
static double fused(double a, double b, double c) {
    double down = IN(FE_DOWNWARD, fma(a, b, c)), up = IN(FE_UPWARD, fma(a, b, c));
    u64 bits;
    memcpy(&bits, &down, 8);
    return bits & 1 ? down : up;
}

static int same(double a, double b) { return a != a ? b != b : a == b && !signbit(a) == !signbit(b); }

static void check(int holds, const char *text, const u64 *row, u64 got, long double wanted) {
    cases++;
    if (!holds && wrong++ < 20) printf("%s of %llx, %llx, %llx is %llx, not %La\n", text, row[0], row[1], row[2], got, wanted);
}

#define CASE(type, device, host, holds) { type wanted = (host); u64 got = *out++; check(holds, device, block[t], got, wanted); }
#define WORD(device, host) CASE(u32, #device, host, (u32)got == wanted)
#define LONG(device, host) CASE(u64, #device, host, got == wanted)
#define FLOAT(device, host) CASE(float, #device, host, same(as_float(got), wanted))
#define DOUBLE(device, host) CASE(double, #device, host, same(as_double(got), wanted))
#define NEAR(device, host) CASE(float, #device, host, same(as_float(got), wanted) || fabs(as_float(got) - wanted) <= 4e-7 * fabs(wanted) + 1e-44)
#define HALF(format, device, host) CASE(double, #device, narrow(format, host), same(widen(format, got), wanted))
#define SHARED static
#define FAMILY(name) void name(u64 a, u64 b, u64 c, u32 t, const u64 *out)

#include "families.cu"

int main(int count, char **arguments) {
#define NAMED(name) !strcmp(arguments[1], #name) ? name :
    FAMILY((*family)) = NAMED(integers) NAMED(bits) NAMED(floats) NAMED(conversions) NAMED(halves) NAMED(warps) NAMED(control) NAMED(memory) matrices;
    while (fread(block, sizeof block, 1, stdin))
        for (u32 t = 0; t < 64; t++) family(block[t][0], block[t][1], block[t][2], t, block[t] + 3);
    printf("%llu of %llu wrong\n", wrong, cases);
    return wrong || !cases;
}
