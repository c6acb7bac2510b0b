#include "cuda.h"

#define ENTRY(name) ".entry " #name "(.param .u64 p, .param .u64 q) { .reg .b64 %p, %q, %i; .reg .b32 %t, %v; .reg .pred %c; " \
                    "ld.param.u64 %p, [p]; ld.param.u64 %q, [q]; mov.u32 %t, %tid.x; mul.wide.u32 %i, %t, 4;\n"

static const char PTX[] = ".version 7.0\n.file 1 \"kernels.cu\"\n.const .u32 factor = 3;\n"
    // Thread t stores t times the factor, q bytes after the thread before it.
    ENTRY(spread) "cvt.u64.u32 %i, %t; mad.lo.u64 %p, %i, %q, %p; ld.const.u32 %v, [factor]; mul.lo.u32 %v, %v, %t;\n"
                  ".loc 1 12 1\nst.u32 [%p], %v; }\n"
    // It reads the word of p that the first word of q names.
    ENTRY(gather) "ld.u32 %v, [%q]; mad.wide.u32 %p, %v, 4, %p; ld.u32 %v, [%p]; }\n"
    ENTRY(count) "red.add.u32 [%p], 1; }\n"
    ENTRY(post) "st.volatile.u32 [%p], 1; }\n"
    ENTRY(await) "L: ld.volatile.u32 %v, [%p]; setp.ne.u32 %c, %v, 1; @%c bra L; }\n"
    ENTRY(spin) "L: bra L; }\n"
    ENTRY(exotic) "st.u32 [%p], 0; stacksave.u64 %p; }\n";

static word module;

static void launch(word stream, const char *name, word p, word q) {
    word *arguments[] = {&p, &q};
    OK(cuLaunchKernel, MAKE(cuModuleGetFunction, module, name), 1, 1, 1, 16, 1, 1, (word)0, stream, arguments, NULL); // launch
}

static unsigned load(word from) {
    unsigned value;
    FINISH();
    OK(cuMemcpyDtoH_v2, &value, from, (word)4);
    return value;
}

#define SET(stream, to, value) OK(cuMemsetD32Async, (word)(to), value, (word)1, stream)
#define FAILS_WITH(code) CHECK(CALL(cuCtxSynchronize) == code && CALL(cuStreamQuery, b) == code)

static void run(void) {
    module = MAKE(cuModuleLoadData, PTX);
    if (is("interleaved") || is("last-piece")) {
        launch(a, "spread", x, 8);
        launch(b, "spread", x + (is("interleaved") ? 4 : 120), 8);
        CHECK(load(x + 16) == 6);
    } else if (is("answer")) {
        launch(a, "spread", x, 4);
        COPY(b, y, x + 60, 4);
        printf("answer %x\n", load(y));
    } else if (is("atomics") || is("atomic-and-fill")) {
        SET(a, x, 0);
        if (is("atomics")) SYNC(a);
        launch(a, "count", x, 0);
        launch(b, "count", x, 0);
        if (is("atomics")) CHECK(load(x) == 32);
    } else if (is("variable")) {
        launch(a, "spread", x, 4);
        SET(b, MAKE(cuModuleGetGlobal_v2, NULL, module, "factor"), 5);
    } else if (is("graph") || is("graph-second-row")) {
        word graph;
        OK(cuStreamBeginCapture_v2, a, 0);
        launch(a, "count", y + 64, 0);
        launch(a, "gather", x, y);
        OK(cuStreamEndCapture, a, &graph);
        word executable = MAKE(cuGraphInstantiateWithFlags, graph, (word)0);
        for (int row = 1; row <= 2; row++) {
            SET(a, y, row);
            OK(cuGraphLaunch, executable, a);
            SET(b, x + (is("graph") ? 3 - row : 2) * 4, 0);
            FINISH();
        }
    } else if (is("managed-beside") || is("managed-within") || is("managed-flag")) {
        volatile unsigned *words = (void *)MAKE(cuMemAllocManaged, (word)SIZE, 1);
        launch(a, is("managed-flag") ? "post" : "spread", (word)words, 4);
        words[16] = 1;
        if (is("managed-within")) words[15] = 1;
        while (is("managed-flag") && words[0] != 1) {}
        FINISH();
        CHECK(is("managed-flag") || words[15] == 45);
    } else if (is("freed") || is("freed-in-order")) {
        for (int turn = 0; turn < (is("freed") ? 1 : 1500); turn++) {
            word buffer = MAKE(cuMemAllocAsync, (word)64, a);
            if (is("freed")) OK(cuMemFreeAsync, buffer, a);
            launch(a, "spread", buffer, 4);
            if (!is("freed")) OK(cuMemFreeAsync, buffer, a);
        }
    } else if (is("beyond")) {
        launch(a, "spread", x + SIZE - 60, 4);
        FAILS_WITH(700);
    } else if (is("misaligned")) {
        launch(a, "spread", x, 6);
        FAILS_WITH(716);
    } else if (is("spins") || is("waits")) {
        launch(a, is("spins") ? "spin" : "await", x, 0);
        FAILS_WITH(702);
    } else if (is("exotic")) {
        launch(a, "exotic", y, 0);
        launch(a, "gather", x, y);
        CHECK(load(y) == 0xa5a5a5a5);
    }
}
