// One call of a compiled graph.
#include "extension.h"

// Idle workspaces, shared by all programs. The GIL guards the list. The one that was used last comes first,
// so a process has as many as it ever had runs in flight at once.
typedef struct Lease {
    braze_workspace *workspace;
    struct Lease *next;
} Lease;
static Lease *idle;

static Lease *take_workspace(void) {
    Lease *lease = idle;
    if (lease) {
        idle = lease->next;
        return lease;
    }
    lease = PyMem_Malloc(sizeof *lease);
    if (lease)
        lease->workspace = braze_workspace_create();
    if (lease && lease->workspace)
        return lease;
    PyMem_Free(lease);
    PyErr_NoMemory();
    return NULL;
}

static void return_workspace(Lease *lease) {
    lease->next = idle;
    idle = lease;
}

static void fill_slots(Frame *frame, PyObject *inputs) {
    for (int32_t i = 0; i < frame->plan->input_count; i++)
        frame->slots[i].tensor = Py_NewRef(PyList_GetItem(inputs, i));
}

static void clear_slots(Frame *frame) {
    for (int32_t i = 0; i < frame->plan->slot_count; i++) {
        Py_XDECREF(frame->slots[i].tensor);
        frame->slots[i] = (Slot){0};
    }
}

// Tells one state of the frozen inputs from another, for as long as their storages live.
typedef struct Stamp {
    const void *object, *address;
    int64_t version;
} Stamp;

int64_t read_version(PyObject *tensor) {
    PyObject *number = PyObject_GetAttr(tensor, names._version);
    int64_t version = number ? PyLong_AsLongLong(number) : -1;
    Py_XDECREF(number);
    // Another module's parameter may be an inference tensor, which has no counter.
    if (version < 0)
        PyErr_Clear();
    return version;
}

static PyObject *stamp_inputs(const Plan *plan, PyObject *inputs, void *const *addresses) {
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, plan->frozen_count * (Py_ssize_t)sizeof(Stamp));
    if (!bytes)
        return NULL;
    char *next = PyBytes_AsString(bytes);
    for (int32_t i = 0; i < plan->input_count; i++) {
        int flags = plan->inputs[i].flags;
        if (!(flags & INPUT_FROZEN))
            continue;
        PyObject *tensor = PyList_GetItem(inputs, i);
        Stamp stamp = {tensor, addresses[i], flags & INPUT_VERSIONED ? read_version(tensor) : -1};
        memcpy(next, &stamp, sizeof stamp);
        next += sizeof stamp;
    }
    return bytes;
}

static void destroy_prepared(PyObject *capsule) {
    braze_prepared_destroy(PyCapsule_GetPointer(capsule, PREPARED_CAPSULE));
}

static PyObject *prepare(Frame *frame, PyObject *inputs, braze_workspace *workspace, const braze_run *run) {
    braze_prepared *prepared;
    braze_status status;
    fill_slots(frame, inputs);
    frame->thread = PyEval_SaveThread();
    braze_code code = braze_program_prepare(frame->plan->program, workspace, run, &prepared, &status);
    PyEval_RestoreThread(frame->thread);
    clear_slots(frame);
    if (code != BRAZE_OK)
        return raise_status(frame->host, &status);
    PyObject *capsule = PyCapsule_New(prepared, PREPARED_CAPSULE, destroy_prepared);
    if (!capsule)
        braze_prepared_destroy(prepared);
    return capsule;
}

// The host sorts out what a new stamp means: the same weights in new objects, changed ones, or others.
static PyObject *prepare_for_stamp(Frame *frame, PyObject *inputs, PyObject *stamp,
                                   braze_workspace *workspace, const braze_run *run) {
    PyObject *capsule = PyObject_CallMethodObjArgs(frame->host, names.find_prepared, inputs, NULL);
    if (capsule == Py_None) {
        Py_DECREF(capsule);
        capsule = prepare(frame, inputs, workspace, run);
    }
    if (!capsule)
        return NULL;
    PyObject *none =
        PyObject_CallMethodObjArgs(frame->host, names.keep_prepared, inputs, stamp, capsule, NULL);
    if (!none)
        Py_CLEAR(capsule);
    Py_XDECREF(none);
    return capsule;
}

static PyObject *find_prepared(Frame *frame, PyObject *inputs, braze_workspace *workspace,
                               const braze_run *run) {
    PyObject *stamp = stamp_inputs(frame->plan, inputs, run->inputs);
    PyObject *known = stamp ? PyObject_GetAttr(frame->host, names.prepared) : NULL;
    PyObject *capsule = known ? Py_XNewRef(PyDict_GetItem(known, stamp)) : NULL;
    if (known && !capsule)
        capsule = prepare_for_stamp(frame, inputs, stamp, workspace, run);
    Py_XDECREF(known);
    Py_XDECREF(stamp);
    return capsule;
}

// Without `prepared`, interprets the graph.
static bool execute(Frame *frame, PyObject *inputs, const braze_prepared *prepared,
                    braze_workspace *workspace, const braze_run *run) {
    const Plan *plan = frame->plan;
    // From here the slots alone hold the inputs, so each can be freed after its last use.
    fill_slots(frame, inputs);
    PyList_SetSlice(inputs, 0, plan->input_count, NULL);
    braze_status status;
    frame->thread = PyEval_SaveThread();
    braze_code code = prepared ? braze_program_run_offloaded(plan->program, prepared, workspace, run,
                                                             frame->offloads, frame->offload_count, &status)
                               : braze_graph_interpret(plan->graph, &plan->options, run, &status);
    PyEval_RestoreThread(frame->thread);
    clear_slots(frame);
    if (code != BRAZE_OK)
        raise_status(frame->host, &status);
    return code == BRAZE_OK;
}

static bool run_program(Frame *frame, PyObject *inputs, const braze_run *run) {
    Lease *lease = take_workspace();
    if (!lease)
        return false;
    PyObject *capsule = find_prepared(frame, inputs, lease->workspace, run);
    const braze_prepared *prepared = capsule ? PyCapsule_GetPointer(capsule, PREPARED_CAPSULE) : NULL;
    bool ok = prepared && execute(frame, inputs, prepared, lease->workspace, run);
    Py_XDECREF(capsule);
    return_workspace(lease);
    return ok;
}

static bool read_threads(const Frame *frame, int32_t *threads) {
    PyObject *number = PyObject_CallMethodObjArgs(frame->host, names.thread_count, NULL);
    *threads = number ? (int32_t)PyLong_AsLong(number) : -1;
    Py_XDECREF(number);
    return *threads != -1;
}

static bool read_addresses(const Plan *plan, PyObject *inputs, void **addresses) {
    for (int32_t i = 0; i < plan->input_count; i++) {
        if (plan->inputs[i].flags & INPUT_OPAQUE)
            continue;
        if (!read_address(PyList_GetItem(inputs, i), &addresses[i]))
            return false;
        if (!addresses[i] && plan->inputs[i].extent > 0) {
            PyErr_Format(PyExc_RuntimeError, "input %d has elements, but its storage has been freed", i);
            return false;
        }
    }
    return true;
}

static bool run_frame(Frame *frame, PyObject *inputs, void **addresses, int64_t *symbols) {
    const Plan *plan = frame->plan;
    if (!read_addresses(plan, inputs, addresses) || !find_offloads(frame, inputs, addresses))
        return false;
    if (!read_symbols(frame, symbols) || (plan->mutates && !check_overlap(frame, inputs, addresses, symbols)))
        return false;
    braze_host host = frame_host(frame);
    braze_run run = {.inputs = addresses, .symbols = symbols, .host = &host, .gpu = frame->gpu};
    if (!run.gpu && !read_threads(frame, &run.threads))
        return false;
    return plan->program ? run_program(frame, inputs, &run) : execute(frame, inputs, NULL, NULL, &run);
}

PyObject *native_plan_run(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule, *inputs, *settings = NULL;
    Frame frame = {0};
    if (!PyArg_UnpackTuple(args, "plan_run", 4, 5, &capsule, &frame.host, &inputs, &frame.values, &settings))
        return NULL;
    braze_gpu gpu;
    if (settings && !read_gpu(settings, &gpu))
        return NULL;
    frame.gpu = settings ? &gpu : NULL;
    const Plan *plan = frame.plan = PyCapsule_GetPointer(capsule, PLAN_CAPSULE);
    if (!plan)
        return NULL;
    if (!PyList_Check(inputs) || PyList_Size(inputs) != plan->input_count || !PyDict_Check(frame.values))
        return PyErr_Format(PyExc_TypeError, "the graph takes a list of %d inputs and a dict",
                            plan->input_count);

    frame.slots = PyMem_Calloc((size_t)plan->slot_count, sizeof *frame.slots);
    void **addresses = PyMem_Calloc((size_t)plan->input_count, sizeof *addresses);
    int64_t *symbols = PyMem_Calloc((size_t)plan->symbol_count, sizeof *symbols);
    bool allocated = frame.slots && addresses && symbols;
    frame.outputs = allocated ? PyList_New(plan->output_count) : PyErr_NoMemory();
    if (allocated && frame.outputs && !run_frame(&frame, inputs, addresses, symbols))
        Py_CLEAR(frame.outputs);
    PyMem_Free(symbols);
    PyMem_Free(addresses);
    PyMem_Free((void *)frame.offloads);
    PyMem_Free(frame.slots);
    return frame.outputs;
}
