// The part of NVIDIA's driver that tvmop calls, against NVIDIA's own prototypes. An image is a host library.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <string>
#include <vector>

static thread_local std::vector<CUcontext> contexts;

extern "C" {
int reverse_threads;
long launches, waits, last_stream, last_device;

CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char** text) { return *text = "emulated", CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return *context = CUcontext((1l << 40) + device), CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) { return contexts.push_back(context), CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext* context) { return *context = contexts.back(), contexts.pop_back(), CUDA_SUCCESS; }

CUresult cuStreamSynchronize(CUstream) { return ++waits, CUDA_SUCCESS; }
CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t size, CUstream) {
  return memcpy((void*)target, source, size), CUDA_SUCCESS;
}
CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t size, CUstream) {
  return memcpy(target, (void*)source, size), CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  const long* size = static_cast<const long*>(image);
  int file = memfd_create("image", 0);
  if (write(file, size + 1, *size) != *size) return CUDA_ERROR_INVALID_IMAGE;
  *module = CUmodule(dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW));
  return *module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = CUfunction(dlsym(module, (std::string("run_") + name).c_str()));
  return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned, CUstream stream, void** each, void** extra) {
  if (contexts.size() != 1) return CUDA_ERROR_INVALID_CONTEXT;
  if (!blocks || blocks >> 31 || threads > 1024 || blocks_y * blocks_z * threads_y * threads_z != 1 || each ||
      extra[0] != CU_LAUNCH_PARAM_BUFFER_POINTER || extra[2] != CU_LAUNCH_PARAM_BUFFER_SIZE ||
      extra[4] != CU_LAUNCH_PARAM_END || *static_cast<size_t*>(extra[3]) > 4096)
    return CUDA_ERROR_INVALID_VALUE;
  ++launches, last_stream = long(stream), last_device = long(contexts.back()) - (1l << 40);
  auto run = reinterpret_cast<int (*)(void*, size_t, unsigned, unsigned, int)>(function);
  return CUresult(run(extra[1], *static_cast<size_t*>(extra[3]), blocks, threads, reverse_threads));
}
}
