#include <signal.h>
#include <sys/mman.h>

#include "cuda.h"

static volatile char *staging;

static void refill(void *unused) { staging[0]++; }

static struct sigaction earlier;

// As crash reporters do, it hands the signal back to whoever had it.
static void report(int signal) {
    sigaction(signal, &earlier, NULL);
    raise(signal);
}

static void run(void) {
    staging = PINNED(2 * SIZE);
    staging[0] = 1;
    if (is("rewrite") || is("rewrite-synced")) {
        COPY(a, x, staging, SIZE); // upload
        if (is("rewrite-synced")) SYNC(a);
        staging[100] = 2; // rewrite
    } else if (is("read-source")) {
        COPY(a, x, staging, SIZE);
        CHECK(staging[0] == 1);
    } else if (is("read-early") || is("read-wrong-stream") || is("read-synced")) {
        FILL(a, x, 7);
        COPY(a, staging + 8, x, 4);
        if (is("read-wrong-stream")) SYNC(b);
        if (is("read-synced")) SYNC(a);
        while (staging[8] != 7) {}
    } else if (is("neighbours") || is("neighbours-then-race")) {
        COPY(a, staging + 64, x, 64);
        memset((void *)staging, 3, 64);
        staging[128] = staging[63];
        if (is("neighbours-then-race")) staging[127] = 1;
    } else if (is("file")) {
        COPY(a, x, staging + 100, SIZE);
        FILE *zeros = fopen("/dev/zero", "r");
        CHECK(fread((void *)staging + SIZE + 100, 1, SIZE - 100, zeros) == SIZE - 100);
    } else if (is("managed") || is("managed-blocking")) {
        volatile char *managed = (char *)MAKE(cuMemAllocManaged, (word)SIZE, 1);
        if (is("managed")) FILL(a, managed, 5);
        else OK(cuMemsetD8_v2, managed, 5, (word)SIZE);
        if (is("managed-blocking")) FILL(a, managed, 6), SYNC(a);
        (void)managed[SIZE - 1];
    } else if (is("registered")) {
        volatile char *own = malloc(SIZE);
        OK(cuMemHostRegister_v2, own, (word)SIZE, 0);
        COPY(a, x, own, SIZE);
        own[SIZE / 2] = 1;
    } else if (is("callback-ordered") || is("callback-elsewhere")) {
        for (int turn = 0; turn < 3; turn++) {
            HOST(is("callback-ordered") ? a : b, refill);
            COPY(a, x, staging, SIZE);
        }
        SYNC(b), SYNC(a);
    } else if (is("graph") || is("graph-pageable")) {
        volatile char *source = is("graph") ? staging : mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        word graph;
        OK(cuStreamBeginCapture_v2, a, 0);
        COPY(a, x, source, SIZE);
        OK(cuStreamEndCapture, a, &graph);
        if (is("graph-pageable")) munmap((void *)source, SIZE);
        OK(cuGraphLaunch, MAKE(cuGraphInstantiateWithFlags, graph, (word)0), a);
        staging[0] = 2;
    } else if (is("ring")) {
        for (int slot = 0; slot < 2 * SIZE / 16; slot++) {
            for (int byte = 0; byte < 16; byte++) staging[16 * slot + byte] = 1;
            COPY(a, x, staging + 16 * slot, 16);
        }
    } else if (is("crash")) {
        COPY(a, x, staging, SIZE);
        sigaction(SIGSEGV, &(struct sigaction){.sa_handler = report, .sa_flags = SA_NODEFER}, &earlier);
        COPY(a, x, staging, SIZE);
        *(volatile char *)8 = 1;
    }
    FINISH();
}
