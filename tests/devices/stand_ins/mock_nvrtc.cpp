/* NVRTC for machines with no card: its "cubin" is a shared library that the mock driver runs on the CPU. */

#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string>

struct _nvrtcProgram {
    std::string source, log, binary;
};

static std::string read_all(FILE *file) {
    std::string text;
    char block[4096];
    while (size_t size = fread(block, 1, sizeof block, file)) text.append(block, size);
    return text;
}

/* The kernel cache goes by the version: raise the minor one when kernel_prelude.h or what it includes changes. */
nvrtcResult nvrtcVersion(int *major, int *minor) { return *major = 13, *minor = 3, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetNumSupportedArchs(int *count) { return *count = 3, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetSupportedArchs(int *targets) { return targets[0] = 75, targets[1] = 90, targets[2] = 100, NVRTC_SUCCESS; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *file, int,
                               const char *const *, const char *const *) {
    std::string kernel(file, strcspn(file, "."));
    bool is_hoppers = strstr(source, "__grid_constant__");
    std::string entry = "\nextern \"C\" const Entry " + kernel + "_entry = Caller<" + kernel + ">::entry";
    *program = new _nvrtcProgram{is_hoppers ? "#include \"hopper_instructions.h\"\n" + (source + entry) + "(CLUSTER);\n"
                                            : source + entry + "(0);\n"};
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options) {
    std::string target = count ? options[0] : "";
    bool is_general = target == "--gpu-architecture=sm_90" || target == "--gpu-architecture=sm_100";
    if (is_general ? program->source.find("wgmma") != std::string::npos : target != "--gpu-architecture=sm_90a")
        return NVRTC_ERROR_INVALID_OPTION;
    int source = memfd_create("source", MFD_CLOEXEC), binary = memfd_create("binary", MFD_CLOEXEC);
    dprintf(source, "#include \"kernel_prelude.h\"\n%s", program->source.c_str());
    std::string files = "/proc/" + std::to_string(getpid()) + "/fd/";
    std::string command = "c++ -I'" SOURCE_FOLDER "' -std=c++17 -O1 -w -pipe -shared -fPIC -nostdlib -fno-gnu-unique "
                          "-Wl,-Bsymbolic -fno-strict-aliasing -fsanitize=alignment -x c++ " +
                          files + std::to_string(source) + " -lgcc -o " + files + std::to_string(binary) + " 2>&1";
    FILE *compiler = popen(command.c_str(), "re");
    program->log = read_all(compiler);
    int status = pclose(compiler);
    FILE *result = fdopen(binary, "rb");
    program->binary = read_all(result);
    fclose(result), close(source);
    return status ? NVRTC_ERROR_COMPILATION : NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size) {
    return *size = program->log.size() + 1, NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) {
    return strcpy(log, program->log.c_str()), NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) {
    return *size = program->binary.size(), NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *binary) {
    return program->binary.copy(binary, program->binary.size()), NVRTC_SUCCESS;
}
nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) { return delete *program, NVRTC_SUCCESS; }
