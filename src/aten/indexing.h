// Positions that come from data, as reads and writes share them.
#ifndef BRAZE_ATEN_INDEXING_H
#define BRAZE_ATEN_INDEXING_H

#include "aten/call.h"

// An index under construction. All zeros is one with no position from data yet.
typedef struct Lookup {
    Dims index;
    // Whether every position from data is in range, and whether every dimension they pick from has elements.
    Expr *valid, *nonempty;
} Lookup;

// Sets a dimension's position from an integer value. If `wraps`, a negative one counts from the end.
void lookup_set(Lookup *lookup, int dimension, Expr *value, Expr *size, bool wraps);
// Both end the run in an error at a position out of range. The guard lets nothing be written there.
Expr *lookup_load(const Call *call, const Lookup *lookup, Node *node);
Expr *lookup_guard(const Call *call, const Lookup *lookup);

// What self[indices] picks: a tensor in which the indices' broadcast shape stands for the indexed dimensions.
typedef struct Selection {
    Dims sizes;
    // Where that shape lies among `sizes`.
    int begin, end;
    // By the dimension of "self": its positions, or NULL.
    Node *indices[BRAZE_MAX_RANK];
    // Unless NULL, an int64: only so many of the positions along the shape's last dimension are picked.
    Expr *count;
} Selection;

// Both read the arguments "self" and "indices".
Selection selection_of(const Call *call);
Lookup selection_lookup(const Call *call, const Selection *selection, const Dims *index);

#endif
