// The driver API, with less to type, for the programs beside this file.
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef uintptr_t word;
enum { NOT_READY = 600, SIZE = 1 << 16 };

// Every argument of every call fits a word.
#define CALL(name, ...) ({ extern int name(); name(__VA_ARGS__); })
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(9)))
#define OK(name, ...) CHECK(CALL(name, __VA_ARGS__) == 0)
#define MAKE(name, ...) ({ word made = 0; OK(name, &made, __VA_ARGS__); made; })

#define FILL(stream, to, byte) OK(cuMemsetD8Async, (word)(to), byte, (word)SIZE, stream)
#define COPY(stream, to, from, len) OK(cuMemcpyAsync, (word)(to), (word)(from), (word)(len), stream)
#define RECORD(stream) ({ word event = MAKE(cuEventCreate, 2); OK(cuEventRecord, event, stream); event; })
#define WAIT(stream, event) OK(cuStreamWaitEvent, stream, event, 0)
#define SYNC(stream) OK(cuStreamSynchronize, stream)
#define FINISH() CHECK(CALL(cuCtxSynchronize) == 0)
#define PINNED(len) ((volatile char *)MAKE(cuMemHostAlloc, (word)(len), 0))
#define HOST(stream, function) OK(cuLaunchHostFunc, stream, function, NULL)

// Two streams and two buffers, in the first device's context.
static word context, a, b, x, y;
static const char *form;

static inline int is(const char *name) { return strcmp(form, name) == 0; }

static inline pthread_t spawn(void *(*body)(void *)) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, NULL) == 0);
    return thread;
}

static void run(void);

int main(int count, char **arguments) {
    form = arguments[count - 1];
    OK(cuInit, 0);
    OK(cuCtxSetCurrent, context = MAKE(cuDevicePrimaryCtxRetain, 0));
    a = MAKE(cuStreamCreate, 1);
    b = MAKE(cuStreamCreate, 1);
    x = MAKE(cuMemAlloc_v2, (word)SIZE);
    y = MAKE(cuMemAlloc_v2, (word)SIZE);
    run();
}
