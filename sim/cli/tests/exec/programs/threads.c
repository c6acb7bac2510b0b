#include "cuda.h"

static word event;
static sem_t told;
static atomic_int flag;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void tell(void *unused) {
    pthread_mutex_lock(&lock);
    flag = 1;
    pthread_mutex_unlock(&lock);
    sem_post(&told);
}

static void *watch(void *unused) {
    if (is("polling-watchdog")) while (CALL(cuEventQuery, event)) {}
    else OK(cuEventSynchronize, event);
    tell(NULL);
    return NULL;
}

static void *overwrite(void *unused) {
    usleep(50000);
    FILL(b, x, 2); // late worker
    return NULL;
}

static void *work(void *unused) {
    word own = (OK(cuCtxSetCurrent, context), MAKE(cuStreamCreate, 1));
    word buffer = MAKE(cuMemAlloc_v2, (word)SIZE);
    for (int turn = 0; turn < 100; turn++) {
        COPY(own, buffer, x, SIZE);
        SYNC(own);
    }
    return NULL;
}

static void run(void) {
    sem_init(&told, 0, 0);
    FILL(a, x, 1);
    event = RECORD(a);
    if (is("late-worker")) {
        pthread_t worker = spawn(overwrite);
        SYNC(a);
        pthread_join(worker, NULL);
        return;
    }
    if (is("lock-held") || is("lock-released")) {
        pthread_mutex_lock(&lock);
        HOST(a, tell); // hangs
        if (is("lock-released")) pthread_mutex_unlock(&lock);
        SYNC(a); // holds
    } else if (is("workers")) {
        SYNC(a);
        pthread_t workers[] = {spawn(work), spawn(work), spawn(work)};
        work(NULL);
        for (int index = 0; index < 3; index++) pthread_join(workers[index], NULL);
    } else if (is("join-late")) {
        SYNC(a);
        pthread_t worker = spawn(work);
        for (int turn = 0; turn < 200; turn++) SYNC(b);
        pthread_join(worker, NULL);
    } else if (strncmp(form, "callback", 8) == 0) {
        HOST(a, tell);
    } else {
        pthread_t watchdog = spawn(watch);
        if (is("join")) pthread_join(watchdog, NULL);
    }
    if (strstr(form, "semaphore")) sem_wait(&told);
    if (strstr(form, "spin")) while (!flag) {}
    if (strstr(form, "sleep") || is("polling-watchdog")) usleep(100000);
    if (strstr(form, "long")) usleep(1500000);
    struct timespec deadline = {time(NULL) + (is("times-out") ? 1 : 50)};
    sem_t never;
    if (is("times-out") || is("timed")) sem_init(&never, 0, 0), sem_timedwait(is("timed") ? &told : &never, &deadline);
    if (is("child")) CHECK(system("sleep 0.05") == 0);
    if (is("other-wait")) SYNC(b);
    FILL(b, x, 2);
    FINISH();
}
