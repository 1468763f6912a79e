// A libvulkan.so.1 that hands every call on to the real one, at LOADER, except while the folder FAULTS has these files:
//
//   discrete    every device claims to be a discrete card
//   miscompute  dispatches do nothing
//   matrices    they do nothing on a device with cooperative matrices
//   crash       the first dispatch on such a device ends the process
//   hang        waits return, but no work is ever reported as finished
//   refuse      the next allocation fails, and the file is removed
//   lose        the device is lost at the next submission, and the file is removed
//   dead        it is lost at every process's next submission
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

enum { OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4, DISCRETE_GPU = 2, DEVICE_TYPE_FIELD = 4 };

typedef void *(*lookup)(void *, const char *);

struct device_info {
	uint64_t skipped[6];
	uint32_t extension_count;
	const char **extensions;
};

static int has_matrices; // of the latest device

static lookup real_device_lookup;
static int (*real_create)(void *, struct device_info *, void *, void *);
static int (*real_counter)(void *, void *, uint64_t *);
static void (*real_properties)(void *, uint32_t *);
static void (*real_dispatch)(void *, uint32_t, uint32_t, uint32_t);
static int (*real_allocate)(void *, void *, void *, void *);
static int (*real_submit)(void *, uint32_t, void *, void *);

static int present(const char *path) { return access(path, F_OK) == 0; }
static int taken(const char *path) { return unlink(path) == 0; }

static void properties(void *device, uint32_t *fields) {
	real_properties(device, fields);
	if (present(FAULTS "/discrete")) fields[DEVICE_TYPE_FIELD] = DISCRETE_GPU;
}

static int create(void *physical, struct device_info *info, void *allocator, void *device) {
	has_matrices = 0;
	for (uint32_t i = 0; i < info->extension_count; i++) {
		has_matrices |= !strcmp(info->extensions[i], "VK_KHR_cooperative_matrix");
	}
	return real_create(physical, info, allocator, device);
}

static void dispatch(void *commands, uint32_t x, uint32_t y, uint32_t z) {
	if (has_matrices && present(FAULTS "/crash")) _exit(139);
	if (has_matrices && present(FAULTS "/matrices")) return;
	if (!present(FAULTS "/miscompute")) real_dispatch(commands, x, y, z);
}

static int counter(void *device, void *semaphore, uint64_t *value) {
	int result = real_counter(device, semaphore, value);
	if (present(FAULTS "/hang")) *value = 0;
	return result;
}

static int allocate(void *device, void *info, void *allocator, void *memory) {
	return taken(FAULTS "/refuse") ? OUT_OF_DEVICE_MEMORY : real_allocate(device, info, allocator, memory);
}

static int submit(void *queue, uint32_t count, void *batches, void *fence) {
	static _Atomic int lost;
	if (taken(FAULTS "/lose") || present(FAULTS "/dead")) lost = 1;
	return lost ? DEVICE_LOST : real_submit(queue, count, batches, fence);
}

static void *device_lookup(void *device, const char *name);

static void *intercept(const char *name, void *real) {
	if (!real) return real;
	if (!strcmp(name, "vkGetDeviceProcAddr")) return real_device_lookup = real, device_lookup;
	if (!strcmp(name, "vkGetPhysicalDeviceProperties")) return real_properties = real, properties;
	if (!strcmp(name, "vkCreateDevice")) return real_create = real, create;
	if (!strcmp(name, "vkGetSemaphoreCounterValue")) return real_counter = real, counter;
	if (!strcmp(name, "vkCmdDispatch")) return real_dispatch = real, dispatch;
	if (!strcmp(name, "vkAllocateMemory")) return real_allocate = real, allocate;
	if (!strcmp(name, "vkQueueSubmit")) return real_submit = real, submit;
	return real;
}

static void *device_lookup(void *device, const char *name) { return intercept(name, real_device_lookup(device, name)); }

void *vkGetInstanceProcAddr(void *instance, const char *name) {
	lookup real = dlsym(dlopen(LOADER, RTLD_NOW), "vkGetInstanceProcAddr");
	return intercept(name, real(instance, name));
}
