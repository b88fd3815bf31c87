// Tensors that share a storage, and writes to them. A storage's value is the node of its root, which a write
// replaces; its views then take their elements from the new node when they are next read.
#ifndef BRAZE_ATEN_ALIASING_H
#define BRAZE_ATEN_ALIASING_H

#include "aten/call.h"

// The operand whose storage result `number` has in eager, judged from the layouts. NULL if it has its own.
Tensor *alias_infer_parent(const Call *call, int number);
// Brings the tensor's node up to date with the writes to its storage.
void alias_refresh(Tensor *tensor);
// Gives the tensor new elements, which show in all that share its storage. Declines the call if that storage
// is from outside the innermost branch or loop.
void alias_write(const Call *call, Tensor *tensor, Node *value);

#endif
