// minizip writes to the memory for a new entry before it checks that it got any. So cmake/archives.cmake
// renames its malloc to this, which jumps to `minizip_escape` on failure, if that is set.
#ifndef BRAZE_PACKAGE_MINIZIP_MEMORY_H
#define BRAZE_PACKAGE_MINIZIP_MEMORY_H

#include <setjmp.h>
#include <stddef.h>

void *minizip_allocate(size_t bytes);
extern _Thread_local jmp_buf *minizip_escape;

#endif
