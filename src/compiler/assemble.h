#ifndef BRAZE_COMPILER_ASSEMBLE_H
#define BRAZE_COMPILER_ASSEMBLE_H

#include "codegen/generate.h"
#include "package/program.h"

// Writes a schedule and its compiled code (an object for each source) down as a program.
Program assemble_program(const Schedule *schedule, const Code *code, const Text *objects,
                         const Target *target);

#endif
