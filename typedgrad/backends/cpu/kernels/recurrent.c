/* The recurrence of an LSTM (four gates) or a GRU (three), over a whole sequence.
 *
 * At each step the threads share out the hidden units, so each keeps its own part of the weights in
 * its cache. The products with the inputs, for all steps at once, are left to the caller.
 * What goes from step to step stays in f32, so halves are rounded only where they are kept.
 */
#include "gemm.h"

#define ROWS 48           /* Of the batch, in one item. */
#define UNITS (2 * LANES) /* In one item going backward; forward it is LANES of each gate. */

typedef struct {
  i64 batch, steps, hidden, gates;
  const Item *weight; /* (gates * hidden, hidden) */
  f32 *packed;
  /* What a step hands to the next, twice, for even and for odd steps: h and c, (batch, 2, hidden),
   * or going backward the hidden state's share of the gates' gradient, (batch, gates, hidden). */
  f32 *handed;
  const Item *bias;        /* A GRU's, for the hidden state. */
  const Item *h, *c;       /* The first states. */
  Item *activations;       /* (batch, steps, gates * hidden): the inputs' share, then the gates. */
  Item *y;                 /* (batch, steps, hidden) */
  Item *cells;             /* Like y. For a GRU, the hidden state's share of the new gate. */
  const Item *gy;          /* May be absent. */
  f32 *gh, *gc;            /* The gradients of the last states, which become those of the first. */
  Item *grads, *own_grads; /* Of the inputs' and the hidden state's shares; one array in an LSTM. */
} Recurrent;

typedef struct {
  Recurrent p;
  i64 step;
} Moment;

/* The state before a step, of the first sequence, as rows over the batch. */
INLINE Stored before(const Recurrent *p, const Item *first, const Item *later, i64 step) {
  return step ? (Stored){later + (step - 1) * p->hidden, p->steps * p->hidden, 1}
              : (Stored){first, p->hidden, 1};
}

/* What a step hands on for one sequence, which is `size` floats. */
INLINE f32 *handed(const Recurrent *p, i64 step, i64 row, i64 size) {
  return p->handed + ((step & 1) * p->batch + row) * size;
}

TASK(pack_forward) {
  const Recurrent *p = arguments;
  const i64 hidden = p->hidden, width = p->gates * LANES;
  for (i64 unit = begin * LANES; unit < end * LANES; unit += LANES) {
    f32 *panel = p->packed + unit * p->gates * hidden;
    if (hidden - unit < LANES) clear_floats(panel, hidden * width);
    for (i64 gate = 0; gate < p->gates; gate++)
      transpose_items(panel + gate * LANES, width, p->weight + (gate * hidden + unit) * hidden,
                      hidden, hidden, min(LANES, hidden - unit));
  }
}

#define GET(array, at) load_some((array) + (at), left)
#define PUT(array, at, value) store_some((array) + (at), value, left)

TASK(forward_step) {
  const Recurrent own = ((const Moment *)arguments)->p, *p = &own;
  const i64 step = ((const Moment *)arguments)->step, hidden = p->hidden, width = p->gates * LANES;
  for (i64 item = begin, blocks = ceil_div(p->batch, ROWS); item < end; item++) {
    const i64 unit = item / blocks * LANES, left = hidden - unit;
    const i64 first = item % blocks * ROWS, rows = min(ROWS, p->batch - first);
    for (i64 column = 0; column < width; column += PANEL)
      tg_panel(&(Product){rows, min(PANEL, width - column), hidden,
                          {handed(p, step - 1, first, 2 * hidden), 2 * hidden, 1},
                          {p->packed + unit * p->gates * hidden + column, width, 1},
                          {scratch + column, width}});
    for (i64 row = first; row < first + rows; row++) {
      const Vector *sums = (Vector *)(scratch + (row - first) * width);
      const i64 at = (row * p->steps + step) * hidden + unit;
      const f32 *old = handed(p, step - 1, row, 2 * hidden) + unit;
      f32 *new = handed(p, step, row, 2 * hidden) + unit;
      Vector h;
      Item *gates = p->activations + (row * p->steps + step) * p->gates * hidden + unit;
      if (p->gates == 4) {
        const Vector input = vector_sigmoid(sums[0] + GET(gates, 0));
        const Vector forget = vector_sigmoid(sums[1] + GET(gates, hidden));
        const Vector fresh = vector_tanh(sums[2] + GET(gates, 2 * hidden));
        const Vector output = vector_sigmoid(sums[3] + GET(gates, 3 * hidden));
        const Vector cell = forget * GET(old, hidden) + input * fresh;
        PUT(gates, 0, input), PUT(gates, hidden, forget);
        PUT(gates, 2 * hidden, fresh), PUT(gates, 3 * hidden, output);
        PUT(p->cells, at, cell), PUT(new, hidden, cell);
        h = output * vector_tanh(cell);
      } else {
        Vector shares[3];
        for (int i = 0; i < 3; i++)
          shares[i] = sums[i] + load_or(p->bias, i * hidden + unit, left, 0);
        const Vector reset = vector_sigmoid(shares[0] + GET(gates, 0));
        const Vector keep = vector_sigmoid(shares[1] + GET(gates, hidden));
        const Vector fresh = vector_tanh(reset * shares[2] + GET(gates, 2 * hidden));
        PUT(gates, 0, reset), PUT(gates, hidden, keep), PUT(gates, 2 * hidden, fresh);
        PUT(p->cells, at, shares[2]);
        h = fresh + keep * (GET(old, 0) - fresh);
      }
      PUT(p->y, at, h), PUT(new, 0, h);
    }
  }
}

INLINE void run_step(Task *task, const Recurrent *p, i64 step, i64 units) {
  tg_parallel(task, &(Moment){*p, step}, ceil_div(p->hidden, units) * ceil_div(p->batch, ROWS),
              (min(p->batch, ROWS) + 4) * units * p->gates * (p->hidden + 100) / 12);
}

EXPORT void forward(const Recurrent *p) {
  tg_parallel(pack_forward, p, ceil_div(p->hidden, LANES), 2 * p->gates * LANES * p->hidden);
  for (i64 row = 0, hidden = p->hidden; row < p->batch; row++) {
    copy_floats(handed(p, -1, row, 2 * hidden), p->h + row * hidden, hidden);
    copy_floats(handed(p, -1, row, 2 * hidden) + hidden, p->c + row * hidden, hidden);
  }
  for (i64 step = 0; step < p->steps; step++) run_step(forward_step, p, step, LANES);
}

TASK(pack_backward) {
  const Recurrent *p = arguments;
  const i64 depth = p->gates * p->hidden;
  for (i64 unit = begin * UNITS; unit < end * UNITS; unit += UNITS)
    pack(p->packed + unit * depth, (Stored){p->weight + unit, p->hidden, 1}, depth,
         min(UNITS, p->hidden - unit));
}

/* Takes the gradient of h, of one vector of units, through the gates of a step. Leaves in gh the
 * part that reaches the earlier h directly. */
INLINE void gates_backward(const Recurrent *p, i64 row, i64 step, i64 unit, Vector gh) {
  const i64 hidden = p->hidden, left = hidden - unit, state = row * hidden + unit;
  const i64 at = (row * p->steps + step) * hidden + unit;
  const i64 wide = (row * p->steps + step) * p->gates * hidden + unit;
  const Item *gates = p->activations + wide;
  f32 *own = handed(p, step, row, p->gates * hidden) + unit;
  Vector grads[4];
  const Vector fresh = GET(gates, 2 * hidden);
  gh += load_or(p->gy, at, left, 0);
  if (p->gates == 4) {
    const Stored c = before(p, p->c, p->cells, step);
    const Vector input = GET(gates, 0), forget = GET(gates, hidden);
    const Vector output = GET(gates, 3 * hidden), shown = vector_tanh(GET(p->cells, at));
    const Vector gc = GET(p->gc, state) + gh * output * (1.0f - shown * shown);
    grads[0] = gc * fresh * input * (1.0f - input);
    grads[1] = gc * GET(c.start, row * c.row + unit) * forget * (1.0f - forget);
    grads[2] = gc * input * (1.0f - fresh * fresh);
    grads[3] = gh * shown * output * (1.0f - output);
    UNROLLED for (int i = 0; i < 4; i++)
      PUT(p->grads, wide + i * hidden, grads[i]), PUT(own, i * hidden, grads[i]);
    PUT(p->gc, state, gc * forget), PUT(p->gh, state, splat(0));
  } else {
    const Stored h = before(p, p->h, p->y, step);
    const Vector reset = GET(gates, 0), keep = GET(gates, hidden);
    grads[2] = gh * (1.0f - keep) * (1.0f - fresh * fresh);
    grads[0] = grads[2] * GET(p->cells, at) * reset * (1.0f - reset);
    grads[1] = gh * (GET(h.start, row * h.row + unit) - fresh) * keep * (1.0f - keep);
    UNROLLED for (int i = 0; i < 3; i++) {
      const Vector share = i == 2 ? grads[i] * reset : grads[i];
      PUT(p->grads, wide + i * hidden, grads[i]);
      PUT(p->own_grads, wide + i * hidden, share), PUT(own, i * hidden, share);
    }
    PUT(p->gh, state, gh * keep);
  }
}

/* Step -1 only finishes the gradient of the first h. */
TASK(backward_step) {
  const Recurrent own = ((const Moment *)arguments)->p, *p = &own;
  const i64 step = ((const Moment *)arguments)->step, hidden = p->hidden, depth = p->gates * hidden;
  const int is_last = step == p->steps - 1;
  for (i64 item = begin, blocks = ceil_div(p->batch, ROWS); item < end; item++) {
    const i64 unit = item / blocks * UNITS, units = min(UNITS, hidden - unit);
    const i64 first = item % blocks * ROWS, rows = min(ROWS, p->batch - first);
    const i64 width = round_up(units, LANES);
    if (!is_last)
      tg_panel(&(Product){rows, width, depth, {handed(p, step + 1, first, depth), depth, 1},
                          {p->packed + unit * depth, width, 1}, {scratch, width}});
    for (i64 row = first; row < first + rows; row++)
      EACH_VECTOR(i, left, units) {
        Vector gh = GET(p->gh, row * hidden + unit + i);
        if (!is_last) gh += load(scratch + (row - first) * width + i);
        if (step < 0) PUT(p->gh, row * hidden + unit + i, gh);
        else gates_backward(p, row, step, unit + i, gh);
      }
  }
}

EXPORT void backward(const Recurrent *p) {
  tg_parallel(pack_backward, p, ceil_div(p->hidden, UNITS), p->gates * UNITS * p->hidden);
  for (i64 step = p->steps - 1; step >= -1; step--) run_step(backward_step, p, step, UNITS);
}
