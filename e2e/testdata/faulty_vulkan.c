// A libvulkan.so.1 that hands every call on to the real one, at LOADER, except while the folder FAULTS has these files:
//
//   discrete    every device claims to be a discrete card
//   miscompute  dispatches do nothing
//   refuse      the next allocation fails, and the file is removed
//   lose        the device is lost at the next submission, and the file is removed
//   dead        it is lost at every process's next submission
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

enum { OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4, DISCRETE_GPU = 2, DEVICE_TYPE_FIELD = 4 };

typedef void *(*lookup)(void *, const char *);

static lookup real_device_lookup;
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

static void dispatch(void *commands, uint32_t x, uint32_t y, uint32_t z) {
	if (!present(FAULTS "/miscompute")) real_dispatch(commands, x, y, z);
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
