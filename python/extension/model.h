// What the files behind braze.package and braze.load share.
#ifndef BRAZE_EXTENSION_MODEL_H
#define BRAZE_EXTENSION_MODEL_H

#include "extension.h"

#include "braze/model.h"

// Adds these files' functions to the module.
bool add_package_functions(PyObject *module);

PyObject *native_package(PyObject *module, PyObject *args);
PyObject *native_model_generate(PyObject *module, PyObject *args);
// A converter for "O&".
int parse_model(PyObject *object, void *model);

// Comes before the two functions for NumPy.
bool import_numpy(void);
// Returns false, with no exception set, for anything but an array that the runtime can read as it is.
bool read_array(PyObject *object, bool written, braze_tensor *tensor);
// These take over the output, even when they fail. A dtype that NumPy lacks, or float8 in DLPack, appears as
// the unsigned integer of its width.
PyObject *output_as_array(braze_item *item);
PyObject *output_as_dlpack(braze_item *item, int32_t gpu);

#endif
