/* Submits empty tasks with two reads and a write. The workers are paused except in `drain`, so that only
   submission is timed and their spinning disturbs no other side. */
#include <starpu.h>

enum { BUFFERS = 64 };
static unsigned words[BUFFERS];
static starpu_data_handle_t handles[BUFFERS];

static void nothing(void **buffers, void *argument) {}
static struct starpu_codelet codelet = {
    .cpu_funcs = {nothing}, .nbuffers = 3, .modes = {STARPU_R, STARPU_R, STARPU_RW}};

int start(void) {
    struct starpu_conf conf;
    starpu_conf_init(&conf);
    conf.ncpus = 1;
    conf.ncuda = conf.nopencl = 0;
    if (starpu_init(&conf)) return 1;
    for (int i = 0; i < BUFFERS; i++)
        starpu_variable_data_register(&handles[i], STARPU_MAIN_RAM, (uintptr_t)&words[i], sizeof words[i]);
    starpu_pause();
    return 0;
}

int submit(unsigned a, unsigned b, unsigned sum) {
    struct starpu_task *task = starpu_task_create();
    task->cl = &codelet;
    task->handles[0] = handles[a];
    task->handles[1] = handles[b];
    task->handles[2] = handles[sum];
    return starpu_task_submit(task);
}

int drain(void) {
    starpu_resume();
    int status = starpu_task_wait_for_all();
    starpu_pause();
    return status;
}
