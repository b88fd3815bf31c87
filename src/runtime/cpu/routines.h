#ifndef BRAZE_RUNTIME_CPU_ROUTINES_H
#define BRAZE_RUNTIME_CPU_ROUTINES_H

#include "base/target.h"
#include "braze/kernel.h"

// `target` must run here.
const braze_routines *routines_for(const Target *target);

#endif
