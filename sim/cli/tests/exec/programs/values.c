#include "cuda.h"

#define POST(stream, flag, value) OK(cuStreamWriteValue32_v2, stream, (word)(flag), value, 0)
#define UNTIL(stream, flag, value) OK(cuStreamWaitValue32_v2, stream, (word)(flag), value, 0)

static void run(void) {
    volatile char *staging = PINNED(SIZE);
    volatile uint32_t *gate = (uint32_t *)PINNED(4);
    word flag = MAKE(cuMemAlloc_v2, (word)8);
    OK(cuMemsetD32Async, flag, 0, (word)2, a);
    POST(a, flag, 1);
    SYNC(a);
    if (is("gate") || is("gate-too-soon")) {
        UNTIL(b, gate, 1);
        COPY(b, x, staging, SIZE);
        if (is("gate-too-soon")) *gate = 1;
        staging[0] = 4;
        *gate = 1;
    } else if (is("host-polls")) {
        FILL(a, x, 1);
        POST(a, gate, 1);
        while (*gate != 1) {}
        FILL(b, x, 2);
    } else if (is("from-copy")) {
        staging[0] = 2;
        UNTIL(b, flag, 2);
        COPY(a, flag, staging, 4);
    } else {
        if (is("reset")) OK(cuMemsetD32Async, flag, 0, (word)1, b), WAIT(a, RECORD(b));
        UNTIL(b, flag, is("stale") || is("reset") ? 1 : is("never") ? 3 : 2);
        COPY(b, y, x, SIZE);
        FILL(a, x, 7);
        word batch[6] = {2, flag, 2};
        if (is("batch")) OK(cuStreamBatchMemOp_v2, a, 1, batch, 0);
        else POST(a, flag, 2);
        COPY(b, staging, y, 1);
        SYNC(b);
        CHECK(is("stale") || staging[0] == 7);
    }
    SYNC(b);
}
