// The disk cache of programs and tuned choices. It only ever saves time: no failure to use it is an error.
//
// It lies in $BRAZE_CACHE_DIR, else $XDG_CACHE_HOME/braze, else ~/.cache/braze, and holds at most
// $BRAZE_CACHE_SIZE bytes (1 GiB by default), dropping what was used least recently. Any number of
// processes may share it.
#ifndef BRAZE_BASE_CACHE_H
#define BRAZE_BASE_CACHE_H

#include "base/text.h"

// Both run under arena_try on the key's arena. A damaged entry counts as missing. They fail only
// if $BRAZE_CACHE_SIZE is not a number.
bool cache_read(const Text *key, Text *value);
void cache_write(const Text *key, const Text *value);

#endif
