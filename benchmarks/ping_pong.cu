// The baseline for signals: what one would write by hand, at system scope. The
// first parameter is the one that symtile's launcher passes to every kernel.

using Word = unsigned long long;

extern "C" __global__ void ping_pong(void *, Word *mine, Word *theirs,
                                     int rank, int trips) {
  Word first = 0, seen = 0;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];"
               : "=l"(first)
               : "l"(mine + 1));
  for (Word value = first + 1; value <= first + trips; ++value) {
    if (rank == 0)
      asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(theirs),
                   "l"(value)
                   : "memory");
    do
      asm volatile("ld.acquire.sys.global.u64 %0, [%1];"
                   : "=l"(seen)
                   : "l"(mine)
                   : "memory");
    while (seen < value);
    if (rank == 1)
      asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(theirs),
                   "l"(value)
                   : "memory");
  }
  mine[1] = first + trips;
}
