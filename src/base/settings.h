// Environment variables.
#ifndef BRAZE_BASE_SETTINGS_H
#define BRAZE_BASE_SETTINGS_H

#include "base/arena.h"

// NULL if it is unset or empty.
const char *setting(const char *name);
// Runs under arena_try, and fails if it is set to anything but digits.
int64_t setting_number(Arena *arena, const char *name, const char *unit, int64_t otherwise);

#endif
