// The CUDA driver, through which Triton's kernels are loaded and launched. 0 is success.
#include "card.h"

constexpr int MAX_THREADS_PER_BLOCK = 0, NUM_REGS = 4;  // of CUfunction_attribute

static void* const ANY_HANDLE = new_handle<void*>();

struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  cudaStream_t stream;
};

extern "C" {

int cuDriverGetVersion(int* version) { return cudaDriverGetVersion(version); }

int cuGetErrorString(int, const char** text) {
  *text = "an error of the dry GPU";
  return 0;
}

int cuDeviceGet(int* device, int index) {
  *device = index;
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int) {
  *value = device_attribute(attribute);
  return 0;
}

int cuDevicePrimaryCtxGetState(int, unsigned* flags, int* active) {
  *flags = 0;
  *active = 1;
  return 0;
}

int cuCtxGetCurrent(void** context) {
  *context = ANY_HANDLE;
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int) { return cuCtxGetCurrent(context); }

int cuCtxGetDevice(int* device) { return cudaGetDevice(device); }

int cuModuleLoadData(void** module, const void*) {
  if (card().capture.active) fault("a compiled kernel", "was loaded during a capture");
  *module = ANY_HANDLE;
  return 0;
}

int cuModuleLoad(void** module, const char*) { return cuModuleLoadData(module, nullptr); }

// A function's handle is its name.
int cuModuleGetFunction(char** function, void*, const char* name) {
  *function = strdup(name);
  return 0;
}

int cuFuncGetAttribute(int* value, int attribute, void*) {
  *value = 0;
  if (attribute == MAX_THREADS_PER_BLOCK) *value = 1024;
  if (attribute == NUM_REGS) *value = 32;
  return 0;
}

// Triton asks for a pointer's device address, to refuse tensors that are on the CPU.
int cuPointerGetAttribute(void** device_pointer, int, void* pointer) {
  Lock lock(card().mutex);
  *device_pointer = pointer;
  return card().device_memory.contain(pointer) ? 0 : 1;
}

int cuLaunchKernel(const char* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                   cudaStream_t stream, void**, void**) {
  return launch(function, stream);
}

int cuLaunchKernelEx(const LaunchConfig* config, const char* function, void**, void**) {
  return launch(function, config->stream);
}

}  // extern "C"
