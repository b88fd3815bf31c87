#ifndef BRAZE_COMPILER_ASSEMBLE_H
#define BRAZE_COMPILER_ASSEMBLE_H

#include "codegen/generate.h"
#include "package/program.h"

// Writes a schedule and its code down as a program, which then lacks only an object for each source.
Program assemble_program(const Schedule *schedule, const Code *code, const Target *target);
void assemble_objects(Arena *arena, Program *program, const Text *objects, int count);

#endif
