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
    int limit;                /* From here to `sent`, what the endpoint knows. */
    double unread, context;   /* The tokens of the prompts that have no first token yet, and of all. */
    double rate, working_set, sent;  /* Requests a second and their tokens, which fade, as of the last one sent. */
    Running *batch;           /* The request that ends first comes last. */
} Cell;

typedef struct {  /* As `Fleet` in fleet.py. */
    double step_seconds, request_seconds, prompt_seconds, first_token_target, token_target, cold_start;
    double round_seconds, check_seconds, rate_half_life, working_set_half_life;  /* The endpoint's constants. */
    double decoding_tokens, unread_weight, context_tokens, crowding_tokens, uncrowded_tokens;
    double travel_seconds, waiting_seconds, waiting_share;
    int few_waiting, first_limit, has_queue;
    int max_running, chunk, requests, first_scored;
    const Request *request;
    int *behind;    /* For each waiting request, the next in its cell's queue. */
    double *loads;  /* Running, waiting and tokens of each serving cell. */
    double now, gpu_seconds, flight_seconds, gauges_due;
    int arrived, in_flight, on_time, serving, starting, cells, queued;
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
    c->batch[at] = new, c->reading = -1, c->tokens++, c->unread -= r->prompt;
}

static void run(Fleet *f, Cell *c, double until) {
    while (c->due <= until) {
        decode(c, c->due);
        if (c->reading >= 0) first_token(f, c);
        while (c->running && c->batch[c->running - 1].last_step <= c->steps + 1e-4) {
            Running *done = &c->batch[--c->running];
            f->on_time += done->request >= f->first_scored && c->time <= done->deadline;
            c->context -= f->request[done->request].prompt;
            f->in_flight--, f->flight_seconds -= until - c->time;
        }
        schedule(f, c);
    }
}

static void run_all(Fleet *f, double until) {
    f->flight_seconds += f->in_flight * (until - f->now), f->now = until;
    for (Cell *c = f->cell; c < f->cell + f->cells; c++) run(f, c, until);
}

static int serves(const Fleet *f, const Cell *c) { return !c->draining && c->ready <= f->now; }

static Cell *least_busy(Fleet *f) {
    Cell *best = NULL;
    for (Cell *c = f->cell; c < f->cell + f->cells; c++)
        if (serves(f, c) && (!best || load(c) < load(best))) best = c;
    return best;
}

static void send(Fleet *f, Cell *c, int request) {
    if (c->waiting++) f->behind[c->last] = request; else c->first = request;
    c->last = request, c->unread += f->request[request].prompt, c->context += f->request[request].prompt;
    if (c->reading < 0) decode(c, f->now), schedule(f, c);
}

/* The next two repeat workerpool.endpoint.choosing for prompts that share nothing. Tests compare them with it. */
int next_limit(const Fleet *f, int limit, int running, int waiting, double rate) {
    int most = f->max_running + (int)(rate * f->travel_seconds);
    if (running >= f->max_running) return most;
    if (waiting) {
        double harmless = fmax(f->few_waiting, fmax(running * f->waiting_share, rate * f->waiting_seconds));
        double enough = ceil(running + harmless);
        return fmin(most, waiting > harmless ? enough : fmax(limit, enough));
    }
    if (running < limit) return fmin(most, limit);
    return fmin(most, limit + fmin(running + f->few_waiting, f->max_running - running));
}

double cost(const Fleet *f, int prompt, int requests, double unread, double context, double working_set) {
    double work = prompt + f->decoding_tokens + f->unread_weight * unread;
    double crowding = fmax(0, working_set - f->uncrowded_tokens) / f->crowding_tokens;
    return work * (1 + requests + context / f->context_tokens) + prompt * crowding;
}

static double rate(const Fleet *f, const Cell *c) { return c->rate * exp2((c->sent - f->now) / f->rate_half_life); }

static double working_set(const Fleet *f, const Cell *c) {
    return c->working_set * exp2((c->sent - f->now) / f->working_set_half_life);
}

static Cell *cheapest_with_room(Fleet *f, int prompt) {
    Cell *best = NULL;
    double least = INFINITY;
    for (Cell *c = f->cell; c < f->cell + f->cells; c++) {
        if (!serves(f, c) || load(c) >= c->limit) continue;
        double here = cost(f, prompt, load(c), c->unread, c->context, working_set(f, c));
        if (here < least) best = c, least = here;
    }
    return best;
}

/* The queue holds the requests that arrived last. */
static void place(Fleet *f) {
    for (; f->queued; f->queued--) {
        int request = f->arrived - f->queued, prompt = f->request[request].prompt;
        Cell *c = f->has_queue ? cheapest_with_room(f, prompt) : least_busy(f);
        if (!c) return;
        if (f->has_queue) {
            c->rate = rate(f, c) + M_LN2 / f->rate_half_life, c->working_set = working_set(f, c) + prompt;
            c->sent = f->now;
        }
        send(f, c, request);
    }
}

/* As workerpool.endpoint.engines.watch does. */
static void keep_limits(Fleet *f) {
    for (Cell *c = f->cell; c < f->cell + f->cells; c++) {
        int has_room = load(c) < c->limit;
        if (has_room && load(c) <= f->few_waiting) c->limit = fmax(c->limit, f->first_limit);
        else if (!has_room || !fmod(f->gauges_due, f->check_seconds))
            c->limit = next_limit(f, c->limit, load(c) - c->waiting, c->waiting, rate(f, c));
    }
    f->gauges_due += f->round_seconds;
}

static double next_arrival(const Fleet *f) {
    return f->arrived < f->requests ? f->request[f->arrived].arrival : INFINITY;
}

/* While requests wait in the endpoint, any cell's event may make room for one. */
static double next_event(const Fleet *f) {
    double time = fmin(next_arrival(f), f->has_queue ? f->gauges_due : INFINITY);
    for (Cell *c = f->cell; f->queued && c < f->cell + f->cells; c++) time = fmin(time, c->due);
    return time;
}

void advance(Fleet *f, double until) {
    double began = f->now, *report = f->loads;
    for (double time; (time = next_event(f)) <= until; place(f)) {
        run_all(f, time);
        if (next_arrival(f) <= time) f->arrived++, f->queued++, f->in_flight++;
        else if (f->has_queue && f->gauges_due <= time) keep_limits(f);
    }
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
                                       .limit = f->first_limit, .batch = malloc(f->max_running * sizeof(Running))};
    }
    for (; f->starting && f->serving + f->starting > cells; f->starting--) free(f->cell[--f->cells].batch);
    for (; f->serving > cells; f->serving--) least_busy(f)->draining = 1;
}

void release(Fleet *f) {
    while (f->cells) free(f->cell[--f->cells].batch);
    free(f->cell);
}
