#include <sys/wait.h>

#include "cuda.h"

static const char PTX[] = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry clear(.param .u64 p) {\n"
                          ".reg .b64 %p; ld.param.u64 %p, [p]; st.global.u32 [%p], 0; ret; }\n"
                          ".visible .entry chase(.param .u64 p) {\n"
                          ".reg .b64 %p; ld.param.u64 %p, [p]; ld.global.u64 %p, [%p]; st.global.u32 [%p], 0; ret; }";

static void follow(word later, word earlier) { WAIT(later, RECORD(earlier)); }

static void run(void) {
    if (is("loop")) {
        for (int turn = 0; turn < 300; turn++) {
            FILL(a, x, 1); // produce
            follow(b, a);
            COPY(b, y, x, SIZE); // consume
        }
    } else if (is("one-wait-two-victims")) {
        FILL(a, x, 1);
        COPY(a, y, x, SIZE);
        FILL(b, x, 2);
        FILL(b, x, 3);
    } else if (is("two-bugs")) {
        FILL(a, x, 1);
        FILL(b, x, 1);
        FILL(a, y, 1);
        FILL(b, y, 1);
    } else if (is("helper-sometimes-needed") || is("never-needed")) {
        FILL(a, x, 1);
        follow(is("never-needed") ? a : b, a);
        follow(is("never-needed") ? a : b, a);
        FILL(is("never-needed") ? a : b, x, 2);
    } else if (is("wait-for-the-host")) {
        volatile char *result = PINNED(SIZE);
        COPY(a, result, x, SIZE);
        follow(b, a);
        SYNC(b);
        (void)result[0];
    } else if (is("free") || is("free-orders") || is("free-pool")) {
        word buffer = is("free-pool") ? MAKE(cuMemAllocAsync, (word)SIZE, a) : x;
        SYNC(a);
        FILL(a, buffer, 1);
        OK(cuMemFree_v2, is("free-orders") ? y : buffer);
        if (is("free-orders")) FILL(b, x, 2);
    } else if (is("graph-freed")) {
        word graph;
        OK(cuStreamBeginCapture_v2, a, 0);
        FILL(a, x, 1);
        COPY(a, y, x, SIZE);
        OK(cuStreamEndCapture, a, &graph);
        word executable = MAKE(cuGraphInstantiateWithFlags, graph, (word)0);
        OK(cuMemFree_v2, x);
        OK(cuGraphLaunch, executable, a); // replay
    } else if (strncmp(form, "peer", 4) == 0) {
        word other = MAKE(cuDevicePrimaryCtxRetain, 1), kernel = MAKE(cuModuleGetFunction, MAKE(cuModuleLoadData, PTX), "clear");
        OK(cuCtxSetCurrent, other);
        word remote = MAKE(cuMemAlloc_v2, (word)SIZE), *arguments[] = {&remote};
        OK(cuCtxEnablePeerAccess, context, 0);
        OK(cuCtxSetCurrent, context);
        if (!is("peer-wrong-way")) OK(cuCtxEnablePeerAccess, other, 0);
        if (is("peer-disabled")) OK(cuCtxDisablePeerAccess, other);
        COPY(a, x, remote, SIZE);
        OK(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, a, arguments, NULL);
    } else if (strncmp(form, "sync", 4) == 0) {
        volatile char *result = PINNED(SIZE);
        word z = MAKE(cuMemAlloc_v2, (word)SIZE), c = MAKE(cuStreamCreate, 1);
        FILL(a, x, 1);
        if (is("sync-too-wide")) FILL(a, x, 1), FILL(a, x, 1), FILL(a, x, 1), FILL(a, x, 1), COPY(c, result, z, 8);
        if (is("sync-for-the-host")) COPY(a, result, x, 8);
        FINISH(); // device-wide
        FILL(b, is("sync-needed") ? x : y, 2);
    } else if (is("indirect")) {
        word kernel = MAKE(cuModuleGetFunction, MAKE(cuModuleLoadData, PTX), "chase"), *first[] = {&x}, *second[] = {&y};
        word target = MAKE(cuMemAlloc_v2, (word)SIZE);
        OK(cuMemcpyHtoD_v2, x, &target, (word)8);
        OK(cuMemcpyHtoD_v2, y, &target, (word)8);
        OK(cuStreamSynchronize, NULL);
        OK(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, a, first, NULL);
        SYNC(a);
        OK(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, b, second, NULL);
    } else if (is("refused")) {
        CALL(cuMemsetD8Async, x, 0, (word)2 * SIZE, a);
    } else if (is("unsupported")) {
        OK(cuArrayDestroy, NULL);
    } else if (is("fork")) {
        if (fork() == 0) _exit(CALL(cuCtxSynchronize));
        wait(NULL);
    }
    FINISH();
}
