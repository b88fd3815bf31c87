// Loading a method: finding it, choosing its target, and describing its ports.
#include "base/target.h"
#include "runtime/model/model.h"

#include <string.h>

// ---- the target ----

// Zero if it does not run here, and otherwise higher for a faster one.
static int rate_cpu_program(const ManifestProgram *program) {
    const Target *target = target_find(program->target);
    bool runs = target && strcmp(program->machine, host_machine()) == 0 && target_runs_here(target);
    return runs ? 1 + (int)target->id : 0;
}

// Machine code runs within its major version, and spares the driver's compilation of PTX.
static int rate_gpu_program(const ManifestProgram *program, int capability) {
    enum { ANY_GPU = 1 << 10, MACHINE_CODE = 1 << 20 };
    Target target;
    braze_status ignored;
    if (!target_names_gpu(program->target) ||
        target_parse_gpu(program->target, &target, &ignored) != BRAZE_OK || target.capability > capability)
        return 0;
    if (strncmp(program->target, "sm_", 3) != 0)
        return ANY_GPU + target.capability;
    return target.capability / 10 == capability / 10 ? MACHINE_CODE + target.capability : 0;
}

static _Noreturn void refuse_targets(braze_method *method, const char *about_gpu) {
    static const char *const devices[] = {"this machine", "this machine's CPU", "this machine's GPU"};
    Phrase targets = {0};
    FOR_EACH (program, method->stored->programs) {
        phrase_print(&targets, "%s%s", targets.text[0] ? ", " : "", program->target);
        if (program->machine && strcmp(program->target, "portable") == 0)
            phrase_print(&targets, " %s", program->machine);
    }
    const Target *best;
    braze_status unused;
    target_choose(NULL, &best, &unused);
    arena_fail(
        &method->arena, BRAZE_UNSUPPORTED,
        "%s: no target of the method \"%s\" runs on %s. It was compiled for %s, and the CPU here is %s%s. "
        "Package it again with a target that fits",
        method->model->package->zip->label, method->signature->name, devices[method->model->options.device],
        targets.text, best->name, about_gpu);
}

static void choose_target(braze_method *method) {
    const braze_model_options *options = &method->model->options;
    bool wants_gpu = false;
    FOR_EACH (program, method->stored->programs)
        wants_gpu |= !program->machine && options->device != BRAZE_DEVICE_CPU;
    int capability = 0, best = 0;
    const char *about_gpu = "";
    braze_status status;
    if (wants_gpu)
        about_gpu = gpu_capability(options->gpu_index, &capability, &status) == BRAZE_OK
                        ? arena_format(&method->arena, "; GPU %d is sm_%d", options->gpu_index, capability)
                        : arena_format(&method->arena, "; no GPU can be used (%s)", status.message);
    FOR_EACH (program, method->stored->programs) {
        int rating = !program->machine                     ? rate_gpu_program(program, capability)
                     : options->device != BRAZE_DEVICE_GPU ? rate_cpu_program(program)
                                                           : 0;
        if (rating > best) {
            best = rating;
            method->target = program;
        }
    }
    if (!best)
        refuse_targets(method, about_gpu);
    method->gpu = method->target->machine ? ON_HOST : options->gpu_index;
}

// ---- ports ----

static braze_port *describe_ports(Arena *arena, const MethodPorts *ports, const int64_t *values) {
    braze_port *described = NEW_ARRAY(arena, braze_port, ports->count);
    for (int i = 0; i < ports->count; i++) {
        const MethodPort *port = &ports->items[i];
        described[i] = (braze_port){port->name, {0}, port_is_fixed(port), port->written};
        method_port_item(port, values, &described[i].example);
    }
    return described;
}

static void describe(braze_method *method) {
    Arena *arena = &method->arena;
    const Method *signature = method->signature;
    int64_t *values = NEW_ARRAY(arena, int64_t, signature->formulas.count);
    method_evaluate(signature, method_examples(arena, signature, signature->symbols.count), values);
    method->ports[BRAZE_INPUTS] = describe_ports(arena, &signature->inputs, values);
    method->ports[BRAZE_OUTPUTS] = describe_ports(arena, &signature->outputs, values);
    braze_port *port = method->ports[BRAZE_WEIGHTS] = NEW_ARRAY(arena, braze_port, signature->weights.count);
    method->weights_by_name = (Map){0};
    FOR_EACH (weight, signature->weights) {
        bool is_state = method->model->package->storages[weight->storage].is_state;
        *port++ = (braze_port){weight->name, {.tensor = weight->view}, false, is_state};
        *map_intern(arena, &method->weights_by_name, weight->name, strlen(weight->name)) = weight;
        method->uses_state |= is_state && weight->slot != NO_SLOT;
    }
    method->sources = find_symbol_sources(arena, signature);
    method->varying_inputs = 0;
    FOR_EACH (input, signature->inputs)
        method->varying_inputs += !port_is_fixed(input);
}

// ---- loading ----

static void load(void *context) {
    braze_method *method = context;
    Package *package = method->model->package;
    choose_target(method);
    describe(method);
    budget_check_file(&method->arena, method);
    braze_status status;
    if (package_check(package, method->stored, model_threads(method->model, 0), &status) != BRAZE_OK ||
        package_load(package, method->signature, method->target->entry, &method->frozen, &status) !=
            BRAZE_OK ||
        method_bind(method, false, &status) != BRAZE_OK)
        arena_rethrow(&method->arena, &status);
}

static braze_method *find_method(braze_model *model, const char *name, braze_status *status) {
    int count = model->package->manifest.methods.count;
    if (!name && count == 1)
        return model->methods;
    name = name ? name : "model";
    Phrase names = {0};
    for (int i = 0; i < count; i++) {
        if (strcmp(model->methods[i].signature->name, name) == 0)
            return &model->methods[i];
        phrase_print(&names, "%s\"%s\"", i ? ", " : "", model->methods[i].signature->name);
    }
    status_set(status, BRAZE_INVALID_ARGUMENT, "%s has no method \"%s\"; it has %s",
               model->package->zip->label, name, count ? names.text : "none");
    return NULL;
}

braze_code braze_model_method(braze_model *model, const char *name, braze_method **method,
                              braze_status *status) {
    braze_method *found = find_method(model, name, status);
    if (!found)
        return status->code;
    braze_code code = BRAZE_OK;
    if (!found->is_loaded) {
        pthread_rwlock_wrlock(&model->lock);
        if (!found->is_loaded)
            code = arena_try(&found->arena, status, load, found);
        if (code != BRAZE_OK)
            arena_free(&found->arena);
        found->is_loaded = code == BRAZE_OK;
        pthread_rwlock_unlock(&model->lock);
    }
    if (code == BRAZE_OK)
        *method = found;
    return code;
}

const char *braze_method_target(const braze_method *method) {
    return method->target->target;
}

int32_t braze_method_gpu(const braze_method *method) {
    return method->gpu;
}

static const char *look_up(const ManifestPairs *pairs, const char *key) {
    FOR_EACH (pair, *pairs)
        if (strcmp(pair->key, key) == 0)
            return pair->value;
    return NULL;
}

const char *braze_method_metadata(const braze_method *method, const char *key) {
    const char *own = look_up(&method->stored->metadata, key);
    return own ? own : look_up(&method->model->package->manifest.metadata, key);
}

int32_t braze_method_count(const braze_method *method, braze_role role) {
    const Method *signature = method->signature;
    const int counts[] = {signature->inputs.count, signature->outputs.count, signature->weights.count};
    return (unsigned)role <= BRAZE_WEIGHTS ? counts[role] : 0;
}

const braze_port *braze_method_port(const braze_method *method, braze_role role, int32_t index) {
    return index >= 0 && index < braze_method_count(method, role) ? &method->ports[role][index] : NULL;
}
