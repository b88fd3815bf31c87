// What the two files that implement ir/read.h share.
#ifndef BRAZE_IR_READ_INTERNAL_H
#define BRAZE_IR_READ_INTERNAL_H

#include "ir/read.h"

typedef struct Scanner {
    Graph *graph;
    // In a zero-terminated copy of the current line.
    const char *line, *next;
    // By their numbers in the text.
    Map nodes, named;
    // The extents of the axes that may be used, and what a check reports.
    Dims domain;
    const Fault *fault;
    int nesting;
} Scanner;

_Noreturn void scanner_expected(const Scanner *scanner, const char *what);
// Passes over blanks, and then the token if it is there. A word must end where the token does.
bool scanner_accept(Scanner *scanner, const char *token);
void scanner_expect(Scanner *scanner, const char *token);

int64_t read_integer(Scanner *scanner, int64_t low, int64_t high);
// The number of a name such as "s3", or -1 if none with that prefix comes next.
int read_numbered(Scanner *scanner, char prefix);
// A tensor's.
Dtype read_dtype(Scanner *scanner);
Op read_scalar_op(Scanner *scanner);
Node *read_node_name(Scanner *scanner);
Expr *read_expr(Scanner *scanner);
Dims read_dims(Scanner *scanner);

#endif
