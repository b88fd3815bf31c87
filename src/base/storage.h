#ifndef BRAZE_BASE_STORAGE_H
#define BRAZE_BASE_STORAGE_H

// Whose memory a buffer is. Stored in programs, so values are only ever appended.
typedef enum Storage {
    STORAGE_SCRATCH,  // placed by the memory plan, for as long as it is needed
    STORAGE_INPUT,    // the caller's
    STORAGE_PREPARED, // written by the prepare program, and kept
    STORAGE_HOSTED,   // allocated by the host: outputs, and what externs read and return
    STORAGE_LATE,     // allocated by the run, once its size is known
} Storage;

#endif
