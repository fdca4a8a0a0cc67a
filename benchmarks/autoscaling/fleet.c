/* The simulator's events: a request arrives, its prompt is read, it ends. fleet.py builds and calls this file.
   It is C because a sweep runs 13 million requests several hundred times. */
#include <math.h>
#include <stdlib.h>

typedef struct { double arrival; int prompt, output; } Request;
typedef struct { double last_step, deadline; int request; } Running;

typedef struct {
    double ready, time, due;  /* When it serves, how far it has been run, and its next event. */
    double steps, speed;      /* A step gives each running request a token. Steps so far, and steps a second. */
    double tokens;            /* Generated since the last report. */
    int draining, reading;    /* `reading` is the request whose prompt is being read, or -1. */
    int running, waiting, first, last;
    Running *batch;           /* The request that ends first comes last. */
} Cell;

typedef struct {  /* As `Fleet` in fleet.py. */
    double step_seconds, request_seconds, prompt_seconds, first_token_target, token_target, cold_start;
    int max_running, chunk, requests, first_scored;
    const Request *request;
    int *behind;    /* For each waiting request, the next in its cell's queue. */
    double *loads;  /* Running, waiting and tokens of each serving cell. */
    double now, gpu_seconds, flight_seconds;
    int arrived, in_flight, on_time, serving, starting, cells;
    Cell *cell;
} Fleet;

static int load(const Cell *c) { return c->running + c->waiting + (c->reading >= 0); }

static void decode(Cell *c, double until) {
    double steps = (until - c->time) * c->speed;
    c->steps += steps, c->tokens += steps * c->running, c->time = until;
}

/* Prompts come first, one at a time, and each chunk of one makes a step longer. */
static void schedule(Fleet *f, Cell *c) {
    double step = f->step_seconds + f->request_seconds * c->running;
    if (c->waiting && c->running < f->max_running) {
        c->reading = c->first, c->first = f->behind[c->first], c->waiting--;
        int prompt = f->request[c->reading].prompt, chunks = 1 + (prompt - 1) / f->chunk;
        double seconds = chunks * step + prompt * f->prompt_seconds;
        c->speed = chunks / seconds, c->due = c->time + seconds;
    } else {
        c->speed = 1 / step;
        c->due = c->running ? c->time + (c->batch[c->running - 1].last_step - c->steps) * step : INFINITY;
    }
}

static void first_token(Fleet *f, Cell *c) {
    const Request *r = &f->request[c->reading];
    int late = c->time - r->arrival > f->first_token_target, at = c->running++;
    Running new = {c->steps + r->output - 1, late ? -1 : c->time + r->output * f->token_target, c->reading};
    for (; at && c->batch[at - 1].last_step < new.last_step; at--) c->batch[at] = c->batch[at - 1];
    c->batch[at] = new, c->reading = -1, c->tokens++;
}

static void run(Fleet *f, Cell *c, double until) {
    while (c->due <= until) {
        decode(c, c->due);
        if (c->reading >= 0) first_token(f, c);
        while (c->running && c->batch[c->running - 1].last_step <= c->steps + 1e-4) {
            Running *done = &c->batch[--c->running];
            f->on_time += done->request >= f->first_scored && c->time <= done->deadline;
            f->in_flight--, f->flight_seconds -= until - c->time;
        }
        schedule(f, c);
    }
}

static void run_all(Fleet *f, double until) {
    f->flight_seconds += f->in_flight * (until - f->now), f->now = until;
    for (Cell *c = f->cell; c < f->cell + f->cells; c++) run(f, c, until);
}

static Cell *least_busy(Fleet *f) {
    Cell *best = NULL;
    for (Cell *c = f->cell; c < f->cell + f->cells; c++)
        if (!c->draining && c->ready <= f->now && (!best || load(c) < load(best))) best = c;
    return best;
}

static void arrive(Fleet *f) {
    Cell *c = least_busy(f);
    if (c->waiting++) f->behind[c->last] = f->arrived; else c->first = f->arrived;
    c->last = f->arrived++, f->in_flight++;
    if (c->reading < 0) decode(c, f->now), schedule(f, c);
}

void advance(Fleet *f, double until) {
    double began = f->now, *report = f->loads;
    while (f->arrived < f->requests && f->request[f->arrived].arrival <= until)
        run_all(f, f->request[f->arrived].arrival), arrive(f);
    run_all(f, until);
    int kept = f->serving = f->starting = 0;
    for (Cell *c = f->cell; c < f->cell + f->cells; c++) {
        if (c->draining && !load(c)) {
            f->gpu_seconds += fmax(0, c->time - began), free(c->batch);
            continue;
        }
        f->gpu_seconds += until - began, decode(c, until);
        if (c->ready > until) f->starting++;
        else if (!c->draining)
            f->serving++, *report++ = load(c) - c->waiting, *report++ = c->waiting, *report++ = c->tokens;
        c->tokens = 0, f->cell[kept++] = *c;
    }
    f->cells = kept;
}

/* Shrinking takes the cell that began to start last, or else drains the least busy. */
void resize(Fleet *f, int cells) {
    for (; f->serving + f->starting < cells; f->starting++) {
        f->cell = realloc(f->cell, ++f->cells * sizeof(Cell));
        f->cell[f->cells - 1] = (Cell){.ready = f->now + f->cold_start, .time = f->now, .due = INFINITY, .reading = -1,
                                       .batch = malloc(f->max_running * sizeof(Running))};
    }
    for (; f->starting && f->serving + f->starting > cells; f->starting--) free(f->cell[--f->cells].batch);
    for (; f->serving > cells; f->serving--) least_busy(f)->draining = 1;
}

void release(Fleet *f) {
    while (f->cells) free(f->cell[--f->cells].batch);
    free(f->cell);
}
