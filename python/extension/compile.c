// From a graph to a program, and from either to the plan for running it.
#include "extension.h"

#include "braze/profile.h"

static void destroy_program(PyObject *capsule) {
    braze_program_destroy(PyCapsule_GetPointer(capsule, PROGRAM_CAPSULE));
}

// Takes over the reference to `item`. After a failure the list is gone and stays so.
static void append(PyObject **list, PyObject *item) {
    if (*list && (!item || PyList_Append(*list, item) < 0))
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

static PyObject *describe_metrics(const braze_metrics *metrics, const braze_program *program) {
    PyObject *listing = describe_program(program, metrics->examples);
    if (!listing)
        return NULL;
    PyObject *calls = PyList_New(0);
    for (int32_t i = 0; i < metrics->fallback_count; i++)
        append(&calls, PyLong_FromLong(metrics->fallback_calls[i]));
    return Py_BuildValue("{sN sz ss si si si sL sL sL sN sL sN}", "cache_hit",
                         PyBool_FromLong(metrics->cache_hit), "cache_miss_reason", metrics->cache_miss_reason,
                         "target", metrics->target, "kernels", metrics->kernels, "library_calls",
                         metrics->library_calls, "prepare_kernels", metrics->prepare_kernels, "scratch_bytes",
                         (long long)metrics->scratch_bytes, "peak_bytes", (long long)metrics->peak_bytes,
                         "prepared_bytes", (long long)metrics->prepared_bytes, "fallback_calls", calls,
                         "program_id", (long long)braze_program_id(program), "listing", listing);
}

// An exception, such as KeyboardInterrupt, stays pending, and cancels the C compiler.
static void end_phase(void *function, const char *name) {
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred())
        Py_XDECREF(PyObject_CallFunction(function, "s", name));
    PyGILState_Release(state);
}

static bool is_cancelled(void *Py_UNUSED(context)) {
    PyGILState_STATE state = PyGILState_Ensure();
    bool has_raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    PyGILState_Release(state);
    return has_raised;
}

PyObject *native_graph_compile(PyObject *Py_UNUSED(module), PyObject *args) {
    braze_graph *graph;
    PyObject *origins;
    int fallback, deterministic;
    braze_options options = {.phase_ended = end_phase, .is_cancelled = is_cancelled};
    if (!PyArg_ParseTuple(args, "O&OpzpO", parse_graph, &graph, &origins, &fallback, &options.target,
                          &deterministic, &options.context))
        return NULL;
    options.forbid_fallback = !fallback;
    options.deterministic = deterministic;

    braze_program *program;
    const braze_metrics *metrics;
    braze_status status;
    PyThreadState *thread = PyEval_SaveThread();
    braze_code code = braze_compile(graph, &options, &program, &metrics, &status);
    PyEval_RestoreThread(thread);
    if (code != BRAZE_OK)
        return raise_status(origins, &status);

    PyObject *capsule = PyErr_Occurred() ? NULL : PyCapsule_New(program, PROGRAM_CAPSULE, destroy_program);
    if (!capsule) {
        braze_program_destroy(program);
        return NULL;
    }
    return Py_BuildValue("NN", capsule, describe_metrics(metrics, program));
}

PyObject *native_graph_describe(PyObject *Py_UNUSED(module), PyObject *args) {
    braze_graph *graph;
    PyObject *origins;
    int form, deterministic;
    braze_options options = {0};
    if (!PyArg_ParseTuple(args, "O&Oizp", parse_graph, &graph, &origins, &form, &options.target,
                          &deterministic))
        return NULL;
    options.deterministic = deterministic;
    const char *text;
    braze_status status;
    if (braze_graph_describe(graph, &options, (braze_form)form, &text, &status) != BRAZE_OK)
        return raise_status(origins, &status);
    return PyBytes_FromString(text);
}

static void free_plan(Plan *plan) {
    Py_DECREF(plan->owner);
    Py_DECREF(plan->symbol_names);
    PyMem_Free(plan->disjoint_call);
    PyMem_Free(plan);
}

static void destroy_plan(PyObject *capsule) {
    free_plan(PyCapsule_GetPointer(capsule, PLAN_CAPSULE));
}

static bool fill_plan(Plan *plan, PyObject *inputs) {
    for (int32_t i = 0; i < plan->input_count; i++) {
        int flags;
        long long extent;
        if (!PyArg_ParseTuple(PyList_GetItem(inputs, i), "iL", &flags, &extent))
            return false;
        plan->inputs[i] = (Input){flags, extent};
        plan->mutates |= (flags & INPUT_MUTATED) != 0;
        plan->frozen_count += (flags & INPUT_FROZEN) != 0;
    }
    if (PyCapsule_IsValid(plan->owner, PROGRAM_CAPSULE)) {
        plan->program = PyCapsule_GetPointer(plan->owner, PROGRAM_CAPSULE);
        plan->slot_count = braze_program_slot_count(plan->program);
    } else if (parse_graph(plan->owner, &plan->graph)) {
        plan->slot_count = braze_graph_slot_count(plan->graph);
    }
    return !PyErr_Occurred();
}

PyObject *native_plan_create(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *owner, *inputs, *symbol_names;
    int output_count, fallback;
    if (!PyArg_ParseTuple(args, "OO!O!ip", &owner, &PyList_Type, &inputs, &PyTuple_Type, &symbol_names,
                          &output_count, &fallback))
        return NULL;
    Py_ssize_t input_count = PyList_Size(inputs);
    Plan *plan = PyMem_Malloc(sizeof *plan + (size_t)input_count * sizeof *plan->inputs);
    if (!plan)
        return PyErr_NoMemory();
    *plan = (Plan){.owner = Py_NewRef(owner),
                   .options.forbid_fallback = !fallback,
                   .symbol_names = Py_NewRef(symbol_names),
                   .input_count = (int32_t)input_count,
                   .output_count = output_count,
                   .symbol_count = (int32_t)PyTuple_Size(symbol_names)};
    PyObject *capsule = fill_plan(plan, inputs) ? PyCapsule_New(plan, PLAN_CAPSULE, destroy_plan) : NULL;
    if (!capsule)
        free_plan(plan);
    return capsule;
}
