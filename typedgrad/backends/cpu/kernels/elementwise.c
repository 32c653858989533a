/* Walks strided arrays a tile at a time, for a formula's loop that knows only plain rows.
 *
 * An array that does not lie plainly in a tile goes through a buffer. So a formula is compiled
 * once, whatever the strides. Halves always do, and are f32 in the buffer, so they use the loop of
 * f32. Only a build with HALF defined, as either half, has the code for that, and it takes both.
 */
#include "ending.h"
#include "pool.h"
#include "vector.h"

#define BUFFER_BYTES (16384 + 192) /* Holds a tile, and keeps buffers off each other's sets. */

enum { PLAIN, F16, BF16 }; /* Formats. */

typedef struct {
  Loop *loop; /* NULL copies. */
  i64 inputs, arrays, scalars, cost, tiles;
  i64 rank, rows, columns, tile_rows, tile_columns; /* Tiles cut the last two axes. */
  /* Then: tiles along each axis; for each array, its format, and in bytes its item size, its
   * strides along rows and columns, and its steps from tile to tile; the scalars; the addresses. */
  i64 rest[];
} Walk;

typedef struct {
  char *start;
  i64 row, column;
} Tile;

#define COPY_ITEMS(T)                                                            \
  for (i64 r = 0; r < rows; r++) {                                               \
    char *target = to.start + r * to.row;                                        \
    const char *source = from.start + r * from.row;                              \
    if (!from.column && to.column == sizeof(T)) {                                \
      const T value = *(const T *)source;                                        \
      for (i64 c = 0; c < columns; c++) ((T *)target)[c] = value;                \
    } else                                                                       \
      for (i64 c = 0; c < columns; c++)                                          \
        *(T *)(target + c * to.column) = *(const T *)(source + c * from.column); \
  }

#define MIRRORED(i, s) (LANES - 1 - (i))

DEFINE_TRANSPOSE(transpose_floats, f32, f32)
DEFINE_TRANSPOSE(transpose_halves, u16, u16)

static void copy_tile(Tile to, Tile from, i64 width, i64 rows, i64 columns) {
  if (to.row == columns * to.column && from.row == columns * from.column) columns *= rows, rows = 1;
  if (width == 4 && to.column == 4 && from.column == 4) {
    for (i64 r = 0; r < rows; r++)
      copy_floats((f32 *)(to.start + r * to.row), (f32 *)(from.start + r * from.row), columns);
  } else if (width == 4 && to.column == 4 && !from.column) {
    for (i64 r = 0; r < rows; r++) {
      const Vector value = (Vector)((Mask){0} + *(i32 *)(from.start + r * from.row));
      EACH_VECTOR(c, left, columns) store_some((f32 *)(to.start + r * to.row) + c, value, left);
    }
  } else if (width == 4 && to.column == 4 && from.column == -4 && columns >= LANES) {
    for (i64 r = 0; r < rows; r++)
      for (i64 c = 0; c < columns; c += LANES) {
        const i64 at = min(c, columns - LANES);
        const Vector x = load((f32 *)(from.start + r * from.row) - at - (LANES - 1));
        store((f32 *)(to.start + r * to.row) + at, SHUFFLE(x, x, MIRRORED, 0));
      }
  } else if (to.column == width && from.column == width) {
    for (i64 r = 0; r < rows; r++)
      __builtin_memmove(to.start + r * to.row, from.start + r * from.row, columns * width);
  } else if (width == 4 && to.column == 4 && from.row == 4) {
    transpose_floats((f32 *)to.start, to.row / 4, (f32 *)from.start, from.column / 4, rows,
                     columns);
  } else if (IS_HALF && width == 2 && to.column == 2 && from.row == 2) {
    transpose_halves((u16 *)to.start, to.row / 2, (u16 *)from.start, from.column / 2, rows, columns);
  } else if (IS_HALF && width == 2 && to.column == 2 && !from.column) {
    for (i64 r = 0; r < rows; r++) {
      const Vector value = (Vector)((Mask){0} + *(u16 *)(from.start + r * from.row));
      EACH_VECTOR(c, left, columns) store_some((u16 *)(to.start + r * to.row) + c, value, left);
    }
  } else if (width == 1) {
    COPY_ITEMS(u8)
  } else if (width == 2) {
    COPY_ITEMS(u16)
  } else if (width == 4) {
    COPY_ITEMS(u32)
  } else {
    COPY_ITEMS(u64)
  }
}

/* Between a tile of halves and its buffer of f32. The second half of the buffer is spare. */
static void convert_tile(f32 *floats, Tile tile, i64 format, int narrows, i64 rows, i64 columns) {
  const Tile spare = {(char *)(floats + rows * columns), 2 * columns, 2};
  const int is_strided = tile.column != 2;
  const Tile plain = is_strided ? spare : tile;
  const i64 runs = plain.row == 2 * columns ? 1 : rows, count = runs == 1 ? rows * columns : columns;
  if (is_strided && !narrows) copy_tile(spare, tile, 2, rows, columns);
  for (i64 run = 0; run < runs; run++, floats += count) {
    void *halves = plain.start + run * plain.row;
    if (narrows && format == F16) copy_floats((f16 *)halves, floats, count);
    else if (narrows) copy_floats((bf16 *)halves, floats, count);
    else if (format == F16) copy_floats(floats, (f16 *)halves, count);
    else copy_floats(floats, (bf16 *)halves, count);
  }
  if (is_strided && narrows) copy_tile(tile, spare, 2, rows, columns);
}

TASK(walk_tiles) {
  const Walk *p = arguments;
  const i64 rank = p->rank, *counts = p->rest, *layouts = counts + rank;
  const Word *scalars = (const Word *)(layouts + p->arrays * (rank + 4));
  const Word *addresses = scalars + p->scalars;
  i64 position[rank], held_rows[p->arrays], held_columns[p->arrays];
  char *plain[p->arrays], *held[p->arrays];
  Tile tiles[p->arrays];
  for (i64 i = 0; i < p->arrays; i++) held[i] = NULL;

  locate(position, counts, rank, begin);
  for (i64 tile = begin; tile < end; tile++, advance(position, counts, rank)) {
    const i64 rows = min(p->tile_rows, p->rows - position[rank - 2] * p->tile_rows);
    const i64 columns = min(p->tile_columns, p->columns - position[rank - 1] * p->tile_columns);
    for (i64 i = 0; i < p->arrays; i++) {
      const i64 *own = layouts + i * (rank + 4), format = IS_HALF ? own[0] : PLAIN, width = own[1];
      plain[i] = addresses[i].address + offset_of(position, own + 4, rank);
      tiles[i] = (Tile){plain[i], own[2], own[3]};
      const int is_plain = own[3] == width && (rows == 1 || own[2] == columns * width);
      if (!p->loop || (is_plain && !format)) continue;
      plain[i] = (char *)scratch + i * BUFFER_BYTES;
      /* A broadcast operand is often the same as in the tile before. */
      const int same =
          held[i] == tiles[i].start && held_rows[i] >= rows && held_columns[i] == columns;
      if (i >= p->inputs || same) continue;
      if (format) convert_tile((f32 *)plain[i], tiles[i], format, 0, rows, columns);
      else copy_tile((Tile){plain[i], columns * width, width}, tiles[i], width, rows, columns);
      held[i] = tiles[i].start, held_rows[i] = rows, held_columns[i] = columns;
    }
    if (!p->loop) {
      copy_tile(tiles[1], tiles[0], layouts[1], rows, columns);
      continue;
    }
    p->loop(rows * columns, plain, scalars);
    for (i64 i = p->inputs; i < p->arrays; i++) {
      const i64 *own = layouts + i * (rank + 4), width = own[1];
      if (IS_HALF && own[0]) convert_tile((f32 *)plain[i], tiles[i], own[0], 1, rows, columns);
      else if (plain[i] != tiles[i].start)
        copy_tile(tiles[i], (Tile){plain[i], columns * width, width}, width, rows, columns);
    }
  }
}

KERNEL(walk, Walk, walk_tiles, p->tiles, p->cost)
