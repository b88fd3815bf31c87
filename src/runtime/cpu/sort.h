#ifndef BRAZE_RUNTIME_CPU_SORT_H
#define BRAZE_RUNTIME_CPU_SORT_H

#include "braze/kernel.h"

// The sort routine of every target. `keep` is at most `length`; scratch grows with `keep` alone.
void sort_run(const braze_call *call, const braze_sort *sort);

#endif
