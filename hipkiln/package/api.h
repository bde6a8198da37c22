typedef enum {
    KILN_OK,
    KILN_NO_ARCH,           /* no code here suits the target id, or it is malformed */
    KILN_NO_KERNEL,         /* the kernel does not exist on this arch */
    KILN_NO_ROUTE,          /* no variant takes the call, or the one that was named does not */
    KILN_BROKEN_ASSUMPTION, /* the kernel's `assume` does not hold */
    KILN_NEEDS_CU_COUNT,    /* the answer depends on cu_count, which was given as 0 */
    KILN_BAD_VALUE,         /* a scalar does not fit its type, or an expression overflows or divides by zero */
    KILN_BEYOND_LIMIT       /* the grid, the block or the LDS is too large */
} kiln_status;

typedef struct {
    int index;
    const char *arch;
    const char *product;
    int64_t cu_count;
} kiln_device;

typedef struct {
    uint32_t offset, size;
    int buffer; /* the index in the route's buffers of the one whose address goes here, or -1 */
} kiln_argument;

typedef struct {
    const char *file, *sha256, *symbol; /* the file is given from this header's folder */
    int is_complete;                    /* 0 if the manifest lacks the grid, the block or the arguments */
    uint32_t grid[3], block[3];         /* the grid counts blocks */
    uint32_t lds;                       /* dynamic, in bytes */
    int argument_count;
    kiln_argument arguments[KILN_MAX_ARGUMENTS];
    size_t args_bytes;
    uint64_t args[KILN_MAX_ARGS_BYTES / 8]; /* packed, for HIP_LAUNCH_PARAM_BUFFER_POINTER */
} kiln_step;

/* Device memory that the caller supplies: scratch, or with `file` a constant buffer that holds that file. */
typedef struct {
    const char *name, *file, *sha256;
    uint64_t bytes;
} kiln_buffer;

/* Memory to set to zero before the first step. */
typedef struct {
    int buffer; /* as in an argument */
    uint64_t address, rows, row_bytes, pitch_bytes;
} kiln_zero;

typedef struct {
    const char *variant;
    const char *evidence; /* none, static, emulated or hardware */
    int admitted;
    const char *tuned;    /* "device", "arch" or NULL */
    const char *call;     /* the Python that stands in: then there are no steps */
    const char *fallback; /* for a call, the next compiled variant that takes these arguments, or NULL */
    int buffer_count, zero_count, step_count;
    kiln_buffer buffers[KILN_MAX_BUFFERS];
    kiln_zero zeros[KILN_MAX_ZEROS];
    kiln_step steps[KILN_MAX_STEPS]; /* in order, without those whose grid is empty */
} kiln_route;

static inline const char *kiln_status_text(kiln_status status) {
    static const char *const texts[] = {
        "no error",
        "no code suits this target id",
        "the kernel does not exist on this arch",
        "no variant takes this call",
        "the call breaks an assumption of the kernel",
        "the answer depends on cu_count",
        "a value does not fit, or is divided by zero",
        "the grid, the block or the LDS is beyond the limit",
    };
    return (unsigned)status < sizeof texts / sizeof *texts ? texts[status] : "an unknown status";
}

static inline void kiln_i_write(kiln_step *step, const kiln_argument *argument, uint64_t bits) {
    for (uint32_t i = 0; i < argument->size && i < 8; i++)
        ((unsigned char *)step->args)[argument->offset + i] = (unsigned char)(bits >> 8 * i);
}

/* Put the address of route->buffers[buffer] wherever the route needs it. */
static inline void kiln_bind(kiln_route *route, int buffer, uint64_t address) {
    if (buffer < 0) return;
    for (int i = 0; i < route->zero_count; i++)
        if (route->zeros[i].buffer == buffer) route->zeros[i].address = address;
    for (kiln_step *step = route->steps; step < route->steps + route->step_count; step++)
        for (int i = 0; i < step->argument_count; i++)
            if (step->arguments[i].buffer == buffer) kiln_i_write(step, &step->arguments[i], address);
}

/* `target` is hipDeviceProp_t's gcnArchName, or sm_90. `product` is its name, which must outlive `device`, or NULL.
 * `cu_count` is its multiProcessorCount, or 0. */
static inline kiln_status kiln_open(kiln_device *device, const char *target, const char *product, int64_t cu_count) {
    static const struct {
        const char *chip;
        char sramecc, xnack;
        int index;
        const char *arch;
    } known[] = {KILN_I_TARGETS};
    static const char triple[] = "amdgcn-amd-amdhsa--";
    char id[96] = {0}, *chip = id, sramecc = 0, xnack = 0;
    device->index = -1;
    device->arch = NULL;
    device->product = product ? product : "";
    device->cu_count = cu_count;
    if (!target || strlen(target) >= sizeof id - 16) return KILN_NO_ARCH;
    for (size_t i = 0; target[i]; i++) id[i] = (char)(target[i] + (target[i] >= 'A' && target[i] <= 'Z' ? 32 : 0));
    if (!strncmp(id, triple, sizeof triple - 1)) chip += sizeof triple - 1;
    char *end = chip + strcspn(chip, ":");
    for (const char *part = end; *part;) {
        size_t length = !strncmp(part, ":sramecc", 8) ? 8 : !strncmp(part, ":xnack", 6) ? 6 : 0;
        char *setting = length == 8 ? &sramecc : &xnack;
        if (!length || *setting || (part[length] != '+' && part[length] != '-')) return KILN_NO_ARCH;
        *setting = part[length];
        part += length + 1;
    }
    *end = 0;
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        if (strcmp(known[i].chip, chip)) continue;
        if ((known[i].sramecc && known[i].sramecc != sramecc) || (known[i].xnack && known[i].xnack != xnack)) continue;
        device->index = known[i].index;
        device->arch = known[i].arch;
        return KILN_OK;
    }
    return KILN_NO_ARCH;
}
