/* The lists behind ckpt_trust. What is on none of them is unknown, and is reported; the list of
 * dangers only decides which of those reports are errors. */
#include "rules/globals.h"

#include <fnmatch.h>
#include <string.h>

#include "util/text.h"

/* Beside dtypes, storage classes and tensor classes. From torch/_weights_only_unpickler.py. */
static const char *const accepted[] = {"collections.OrderedDict",
                                       "collections.Counter",
                                       "builtins.set",
                                       "builtins.bytearray",
                                       "builtins.complex",
                                       "_codecs.encode",
                                       "torch.Size",
                                       "torch.device",
                                       "torch.nn.parameter.Parameter",
                                       "torch.storage.TypedStorage",
                                       "torch.serialization._get_layout",
                                       "torch._tensor._rebuild_from_type_v2",
                                       "torch.per_tensor_affine",
                                       "torch.per_tensor_symmetric",
                                       "torch.per_channel_affine",
                                       "torch.per_channel_symmetric",
                                       "torch.per_channel_affine_float_qparams",
                                       "torch._utils._rebuild_tensor",
                                       "torch._utils._rebuild_tensor_v2",
                                       "torch._utils._rebuild_tensor_v3",
                                       "torch._utils._rebuild_parameter",
                                       "torch._utils._rebuild_parameter_with_state",
                                       "torch._utils._rebuild_qtensor",
                                       "torch._utils._rebuild_sparse_tensor",
                                       "torch._utils._rebuild_meta_tensor_no_storage",
                                       "torch._utils._rebuild_nested_tensor",
                                       "torch._utils._rebuild_wrapper_subclass",
                                       "torch._utils._rebuild_device_tensor_from_numpy",
                                       "torch._utils._rebuild_device_tensor_from_cpu_tensor",
                                       NULL};

/* Globs, in which * spans modules. They apply only to names without a dot after the module. */
static const char *const harmless[] = {
    "argparse.Namespace",
    "types.SimpleNamespace",
    "collections.@(defaultdict|deque|ChainMap)",
    "datetime.*",
    "decimal.Decimal",
    "fractions.Fraction",
    "uuid.UUID",
    "builtins.@(bytes|frozenset|range|slice|int|float|bool|str|list)",
    "builtins.@(dict|tuple|object|Ellipsis|NotImplemented)",
    "copyreg.@(_reconstructor|__newobj__|__newobj_ex__)",
    "functools.partial",
    "array.@(array|_array_reconstructor)",
    "random.Random",
    "re._compile",
    "typing.Any",
    "pathlib.?(_local.)?(Pure)?(Posix|Windows)Path",
    "numpy.@(ndarray|dtype|bool_|int+([0-9])|uint+([0-9])|float+([0-9])|less|greater)",
    "numpy.dtypes.*DType",
    "numpy.?(_)core.multiarray.@(_reconstruct|scalar)",
    "numpy.?(_)core.numeric._frombuffer",
    "numpy.random.@(_pickle.__*_ctor|bit_generator.*Sequence|_mt19937.MT19937)",
    "numpy.random.@(_pcg64.PCG64|mtrand.RandomState)",
    "torch._utils._rebuild_@(sparse_csr|xla|mlc)_tensor",
    "torch.?(_)tensor._rebuild_from_type",
    "torch.storage.@(_load_from_bytes|_UntypedStorage)",
    "torch.autograd.variable.Variable",
    "torch.torch_version.TorchVersion",
    "torch._C.Generator",
    "torch.nested._internal.nested_tensor.@(_rebuild_njt|NestedTensor)",
    "torch.nn.@(modules|parallel|parameter|utils|quantized|intrinsic).*.[A-Z]*([!.])",
    "torch.nn.parameter.[A-Z]*",
    "torch.nn.functional.@(*elu|relu6|silu|mish|hard*|soft*|log_softmax|sigmoid|tanh|*_loss)",
    "torch._C._nn.@(gelu|softplus|linear)",
    "torch.nn.backends.thnn._get_thnn_function_backend",
    "torch.optim.*.[A-Z]*([!.])",
    "torch.ao.nn.*.[A-Z]*([!.])",
    "torch.ao.quantization.@(observer|fake_quantize|qconfig|stubs).[A-Z]*([!.])",
    "torch.jit._pickle.*",
    "__torch__.*",
    "torch.distributed.checkpoint.metadata.?(_)[A-Z]*([!.])",
    "torch.distributed.?(_)tensor?(.api|._api).DTensor",
    "torch.distributed.?(_)tensor.@(placement_types|_dtensor_spec).?(_)[A-Z]*([!.])",
    "torch.distributed.?(_tensor.)@(device_mesh|_mesh_layout).@(DeviceMesh|_*Layout)",
    "torch.distributed.checkpoint.filesystem._StorageInfo",
    "torchvision.models.[a-z]*.[A-Z]*([!.])",
    "mmengine.logging.history_buffer.HistoryBuffer",
    "mmengine.config.config.ConfigDict",
    "mmcv.utils.config.ConfigDict",
    "@(pytorch_lightning|lightning|lightning_fabric).*.AttributeDict",
    "@(pytorch_lightning|lightning).*.@(ModelCheckpoint|EarlyStopping)",
    "easydict.EasyDict",
    "addict.addict.Dict",
    "yacs.config.CfgNode",
    "omegaconf.@(dictconfig.DictConfig|listconfig.ListConfig|base.*Metadata|nodes.*Node)",
    "transformers.training_args*.@(*Arguments|OptimizerNames)",
    "transformers.trainer_utils.@(*Strategy|SchedulerType)",
    "transformers.trainer_pt_utils.AcceleratorConfig",
    "accelerate.state.PartialState",
    "accelerate.utils.dataclasses.DistributedType",
    "deepspeed.runtime.@(fp16.loss_scaler.*LossScaler|zero.config.ZeroStageEnum)",
    "deepspeed.utils.tensor_fragment.fragment_address",
    NULL};

/* Anything in these packages. */
static const char *const dangerous_packages[] = {
    "os", "posix", "nt", "subprocess", "_posixsubprocess", "_winapi", "commands", "popen2", "sys",
    "shutil", "glob", "tempfile", "io", "_io", "fileinput", "linecache", "mmap", "fcntl", "signal",
    "_signal", "resource", "pty", "platform", "getpass", "socket", "_socket", "socketserver", "ssl",
    "urllib", "urllib2", "urllib3", "http", "httplib", "httpx", "requests", "aiohttp", "ftplib",
    "smtplib", "imaplib", "poplib", "telnetlib", "xmlrpc", "webbrowser", "asyncio",
    "multiprocessing", "concurrent", "threading", "_thread", "sched", "atexit", "importlib", "imp",
    "_imp", "_frozen_importlib", "_frozen_importlib_external", "runpy", "pkgutil", "zipimport",
    "site", "pip", "ensurepip", "venv", "setuptools", "distutils", "code", "codeop", "marshal",
    "pickle", "_pickle", "cPickle", "shelve", "dbm", "sqlite3", "ctypes", "_ctypes", "cffi", "pdb",
    "bdb", "trace", "timeit", "profile", "cProfile", "pydoc", "doctest", "idlelib", "lib2to3",
    "py_compile", "compileall", "inspect", "gc", "zipfile", "tarfile", "gzip", "bz2", "lzma",
    "_osx_support", "_aix_support", "_pyrepl",

    "unittest", "tkinter", "antigravity", "IPython", "pexpect", "paramiko", "psutil", "sh",
    /* Python 2's names, which pickle maps to those. */
    "thread", "dummy_thread", "SocketServer", "BaseHTTPServer", "SimpleHTTPServer", "CGIHTTPServer",
    "SimpleXMLRPCServer", "DocXMLRPCServer", "xmlrpclib", "Cookie", "cookielib", "urlparse",
    "robotparser", "anydbm", "whichdb", "dbhash", "dumbdbm", "gdbm", "Tkinter", NULL};

static const char *const dangerous[] = {
    "builtins.@(eval|exec|execfile|compile|open|file|input|raw_input|__import__|__build_class__)",
    "builtins.@(globals|locals|vars|breakpoint|help|exit|quit|apply)",
    "builtins.@(map|filter|iter|next|delattr|setattr|memoryview|type)",
    "?(_)operator.@(attrgetter|methodcaller|call|getitem|setitem)",
    "?(_)functools.reduce",
    "itertools.@(starmap|accumulate)",
    "types.@(Code|Function|Lambda|Method|Module)Type",
    "?(_)codecs.@(open|StreamReader*)",
    "logging.@(config.*|handlers.*|FileHandler|basicConfig)",
    "uuid._*",
    "typing.@(ForwardRef|get_type_hints|_eval_type)",
    "argparse.FileType",
    "string.Formatter",
    "test.@(support|test_|libregrtest)*.*",
    "dataclasses._create_fn",
    "dill*.@(load*|_create_function|_create_code|_create_filehandle)",
    "dill*.@(_import_module|_eval_repr|_get_attr|_getattr)",
    "cloudpickle*.@(load*|_make_function|_make_skel_func)",
    "cloudpickle*.@(_builtin_type|subimport|_fill_function)",
    "joblib*.@(load|dump)",
    "yaml*.*load*",
    "numpy*.@(load|loadtxt|genfromtxt|fromfile|fromregex)",
    "numpy*.@(save|savez*|savetxt|memmap|open_memmap|runstring|DataSource)",
    "numpy.@(f2py|distutils|ctypeslib|testing).*",
    "pandas*.@(read_*|eval|query)",
    "sympy*.@(sympify|parse_expr|lambdify)",
    "torch?(.*).@(load|_load|_legacy_load|save|from_file|load_library|load_inline)",
    "torch?(.*).@(compile|script|CompilationUnit|PyTorchFile*|_import_dotted_name)",
    "torch.@(hub|package|_dynamo.guards|_inductor|fx.graph_module|fx.experimental).*",
    "torch.utils.@(cpp_extension|collect_env|bottleneck|_config_module|model_zoo|data.datapipes).*",
    "torch.@(jit.unsupported_tensor_ops|multiprocessing|distributed.elastic|distributed.rpc).*",
    NULL};

/* Methods and attributes that lead out of the data, whoever owns them. */
static const char *const dangerous_attributes[] = {
    "os",           "sys",      "subprocess", "builtins",      "system",     "popen",
    "Popen",        "spawn",    "eval",       "exec",          "execute",    "open",
    "load",         "loads",    "dump",       "save",          "tofile",     "fromfile",
    "read",         "write",    "read_text",  "read_bytes",    "write_text", "write_bytes",
    "unlink",       "rmdir",    "remove",     "rename",        "mkdir",      "touch",
    "chmod",        "connect",  "urlopen",    "import_module", "modules",    "f_globals",
    "func_globals", "gi_frame", NULL};

static bool matches_any(const char *name, const char *const *globs)
{
    while (*globs && fnmatch(*globs, name, FNM_EXTMATCH) != 0)
        globs++;
    return *globs != NULL;
}

const char *ckpt_global_name(ckpt_doc *doc, const ckpt_global *global)
{
    static const char *const renamed[][2] = {
        {"__builtin__.long", "builtins.int"},
        {"__builtin__.unicode", "builtins.str"},
        {"__builtin__.xrange", "builtins.range"},
        {"__builtin__.reduce", "functools.reduce"},
        {"__builtin__.intern", "sys.intern"},
        {"__builtin__.", "builtins."},
        {"copy_reg.", "copyreg."},
        {"StringIO.", "io."},
        {"cStringIO.", "io."},
    };
    for (size_t i = 0; i < CKPT_COUNT_OF(renamed); i++) {
        bool whole = !ckpt_name_ends(renamed[i][0], ".");
        if (whole ? strcmp(global->name, renamed[i][0]) != 0
                  : !ckpt_name_starts(global->name, renamed[i][0]))
            continue;
        const char *name = ckpt_arena_print(&doc->arena, "%s%s", renamed[i][1],
                                            global->name + strlen(renamed[i][0]));
        return name ? name : global->name;
    }
    return global->name;
}

static bool is_dangerous_attribute(const char *name)
{
    return ckpt_name_among(name, dangerous_attributes) ||
           (ckpt_name_starts(name, "__") && ckpt_name_ends(name, "__"));
}

/* Copies the dotted name's first segment, and returns where the next starts. */
static const char *take_segment(char *out, size_t capacity, const char *name)
{
    size_t size = strcspn(name, ".");
    *(char *)mempcpy(out, name, size < capacity ? size : 0) = '\0';
    return name + size + (name[size] == '.');
}

/* Any module's own imports can be reached through it, as in torch.serialization.os.system. */
static bool leads_to_danger(const char *name, size_t module_size)
{
    char segment[64];
    take_segment(segment, sizeof segment, name);
    bool found = ckpt_name_among(segment, dangerous_packages),
         nested = strchr(name + module_size + 1, '.') != NULL;
    for (const char *at = name; *at && !found;) {
        bool in_module = at < name + module_size, first = at == name;
        at = take_segment(segment, sizeof segment, at);
        if (in_module)
            found = !first && ckpt_name_among(segment, CKPT_NAMES("os", "sys", "subprocess",
                                                                  "builtins", "__builtins__"));
        else if (nested)
            found = is_dangerous_attribute(segment) ||
                    (*at && ckpt_name_among(segment, dangerous_packages));
        else
            found = ckpt_name_among(segment, dangerous_packages) ||
                    ckpt_name_among(segment,
                                    CKPT_NAMES("__builtins__", "__dict__", "__loader__", "__spec__",
                                               "system", "popen", "Popen", "import_module"));
    }
    return found;
}

/* No real name is like this, and globs would take long over it. */
static bool is_outsized(const char *name)
{
    enum { LONGEST = 512, MOST_DOTS = 24 };
    size_t size = strnlen(name, LONGEST + 1), dots = 0;
    for (size_t i = 0; i < size; i++)
        dots += name[i] == '.';
    return size > LONGEST || dots > MOST_DOTS;
}

static ckpt_trust trust_name(const ckpt_checker *c, const char *name, size_t module_size)
{
    const ckpt_check_options *options = &c->options.check;
    for (size_t i = 0; i < options->allowed_count; i++)
        if (strcmp(options->allowed_globals[i], name) == 0)
            return CKPT_GLOBAL_ACCEPTED;
    bool nested = strchr(name + module_size + 1, '.') != NULL;
    if (!nested && ckpt_name_among(name, accepted))
        return CKPT_GLOBAL_ACCEPTED;
    if (!nested && ckpt_name_among(name, CKPT_NAMES("_io.BytesIO", "_io.StringIO", "io.BytesIO",
                                                    "io.StringIO")))
        return CKPT_GLOBAL_HARMLESS;
    if (is_outsized(name) || leads_to_danger(name, module_size) || matches_any(name, dangerous) ||
        (nested && ckpt_name_starts(name, "pathlib.")))
        return CKPT_GLOBAL_DANGEROUS;
    return !nested && matches_any(name, harmless) ? CKPT_GLOBAL_HARMLESS : CKPT_GLOBAL_UNKNOWN;
}

ckpt_trust ckpt_trust_global(const ckpt_checker *c, const ckpt_global *global)
{
    static const char *const tensor_classes[] = {
        "torch.?(cuda.)?(sparse.)?(Double|Float|Half|BFloat16|Long|Int|Short|Char|Byte|Bool)Tensor",
        NULL};
    if ((global->names_storage && !strstr(global->name, "._")) || global->names_dtype ||
        matches_any(global->name, tensor_classes))
        return CKPT_GLOBAL_ACCEPTED;
    const char *name = ckpt_global_name(c->doc, global);
    ckpt_trust trust =
        trust_name(c, name, name == global->name ? global->module_size : strcspn(name, "."));
    return trust == CKPT_GLOBAL_UNKNOWN && strcmp(name, "builtins.getattr") == 0
               ? CKPT_GLOBAL_HARMLESS
               : trust;
}

bool ckpt_is_getattr(const ckpt_value *value)
{
    return ckpt_value_is(value, CKPT_GLOBAL) &&
           ckpt_name_among(value->global->name,
                           CKPT_NAMES("builtins.getattr", "__builtin__.getattr"));
}

/* The dotted name of a global, of an object's class, or of an attribute fetched from either. */
static const char *name_of(const ckpt_checker *c, size_t *module_size, const ckpt_value *value,
                           int depth)
{
    if (ckpt_value_is(value, CKPT_GLOBAL)) {
        const char *name = ckpt_global_name(c->doc, value->global);
        *module_size =
            name == value->global->name ? value->global->module_size : strcspn(name, ".");
        return name;
    }
    if (!value || !value->recipe || depth > 16)
        return NULL;
    if (!ckpt_is_getattr(value->recipe->callable))
        return name_of(c, module_size, value->recipe->callable, depth + 1);
    const char *owner = name_of(c, module_size, ckpt_value_item(value->recipe->args, 0), depth + 1);
    const char *attribute = ckpt_value_string(ckpt_value_item(value->recipe->args, 1));
    return owner && attribute ? ckpt_arena_print(&c->doc->arena, "%s.%s", owner, attribute) : NULL;
}

static bool is_capitalised(const char *name)
{
    name += strspn(name, "_");
    return *name >= 'A' && *name <= 'Z';
}

static bool is_class(const ckpt_value *value)
{
    return ckpt_value_is(value, CKPT_GLOBAL) &&
           is_capitalised(strrchr(value->global->name, '.') + 1);
}

bool ckpt_fetches_class(const ckpt_value *call)
{
    const char *attribute = ckpt_value_string(ckpt_value_item(call->recipe->args, 1));
    return attribute && is_capitalised(attribute) &&
           is_class(ckpt_value_item(call->recipe->args, 0));
}

ckpt_trust ckpt_trust_fetch(const ckpt_checker *c, const ckpt_value *call)
{
    const ckpt_value *attribute = ckpt_value_item(call->recipe->args, 1);
    if (!ckpt_value_string(attribute) || strlen(attribute->text.data) != attribute->text.size)
        return CKPT_GLOBAL_DANGEROUS; /* computed while loading, so it could be anything */
    size_t module_size = 0;
    const char *name = name_of(c, &module_size, call, 0);
    ckpt_trust trust = name ? trust_name(c, name, module_size)
                       : is_dangerous_attribute(attribute->text.data) ? CKPT_GLOBAL_DANGEROUS
                                                                      : CKPT_GLOBAL_HARMLESS;
    /* A class or an instance is judged on its own, and its methods go with it. From a module, or
     * from another fetch, anything can be reached. */
    const ckpt_value *owner = ckpt_value_item(call->recipe->args, 0);
    bool is_method = (is_class(owner) || (owner->recipe && is_class(owner->recipe->callable))) &&
                     !call->recipe->state; /* which would change the class or function itself */
    return trust == CKPT_GLOBAL_DANGEROUS || trust == CKPT_GLOBAL_ACCEPTED ? trust
           : is_method                                                     ? CKPT_GLOBAL_HARMLESS
                                                                           : CKPT_GLOBAL_UNKNOWN;
}
