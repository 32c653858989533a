/* Any formula. elementwise.py fills in its operands, and its statements with their loads and
 * stores. */

KERNEL elementwise($parameters, WALK) {
  FOR_RUNS(w) {
    $loop_hint for (i64 j = 0; j < w.run; j++) {
      $statements
    }
  }
}
