// The disk cache of compiled programs. It only ever saves time: no failure to use it is an error.
#ifndef BRAZE_COMPILER_CACHE_H
#define BRAZE_COMPILER_CACHE_H

#include "base/text.h"

// Both run under arena_try on the key's arena. A damaged entry counts as missing.
bool cache_read(const Text *key, Text *value);
void cache_write(const Text *key, const Text *value);

#endif
