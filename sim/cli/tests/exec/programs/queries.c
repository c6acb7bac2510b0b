#include "cuda.h"

static void run(void) {
    for (int turn = 0; turn < 50; turn++) {
        FILL(a, x, 1);
        word event = RECORD(a);
        if (is("ignored")) CALL(cuEventQuery, event);
        if (is("gives-up")) for (int tries = 0; tries < 10 && CALL(cuStreamQuery, a); tries++) {}
        if (is("polls")) while (CALL(cuEventQuery, event) == NOT_READY) {}
        if (is("polls-stream")) while (CALL(cuStreamQuery, a) == NOT_READY) {}
        if (is("syncs-if-busy") && CALL(cuEventQuery, event)) OK(cuEventSynchronize, event);
        if (is("waits-if-busy") && CALL(cuEventQuery, event)) WAIT(b, event);
        if (is("wrong-if-ready")) {
            if (CALL(cuEventQuery, event) == 0) FILL(a, x, 3);
            else WAIT(b, event);
        }
        FILL(b, x, 2);
        WAIT(a, RECORD(b));
    }
}
