// A libvulkan.so.1 that hands every call on to the real one, at LOADER, except while the folder FAULTS has these files:
//
//   discrete    every device claims to be a discrete card
//   miscompute  dispatches do nothing
//   matrices    they do nothing on a device with cooperative matrices
//   later       they do nothing for as long as a device lasts that was made meanwhile
//   crash       the first dispatch on such a device ends the process
//   hang        waits return, but no work is ever reported as finished
//   refuse      the next allocation fails, and the file is removed
//   lose        the device is lost at the next submission, and the file is removed
//   dead        it is lost at every process's next submission
//   budget      VRAM has as many bytes as the file says, and more are refused
//
// It keeps the bytes of VRAM that the process holds in the file "usage". VRAM is the memory that is never mapped.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4, DISCRETE_GPU = 2, DEVICE_TYPE_FIELD = 4 };

typedef void *(*lookup)(void *, const char *);

struct device_info {
	uint64_t skipped[6];
	uint32_t extension_count;
	const char **extensions;
};

struct memory_properties {
	uint64_t kind;
	struct budget {
		uint64_t kind, next;
		int64_t budgets[16], usages[16];
	} *budget;
};

struct allocation_info {
	uint64_t skipped[2];
	int64_t size;
};

static struct allocation {
	void *memory;
	int64_t size;
} allocations[4096];
static int64_t usage;

static int has_matrices, is_later; // of the latest device

static lookup real_device_lookup;
static int (*real_create)(void *, struct device_info *, void *, void *);
static void (*real_destroy)(void *, void *);
static int (*real_counter)(void *, void *, uint64_t *);
static void (*real_properties)(void *, uint32_t *);
static void (*real_dispatch)(void *, uint32_t, uint32_t, uint32_t);
static int (*real_allocate)(void *, struct allocation_info *, void *, void **);
static int (*real_map)(void *, void *, uint64_t, uint64_t, uint32_t, void *);
static void (*real_free)(void *, void *, void *);
static void (*real_memory)(void *, struct memory_properties *);
static int (*real_submit)(void *, uint32_t, void *, void *);

static int present(const char *path) { return access(path, F_OK) == 0; }
static int taken(const char *path) { return unlink(path) == 0; }

static void properties(void *device, uint32_t *fields) {
	real_properties(device, fields);
	if (present(FAULTS "/discrete")) fields[DEVICE_TYPE_FIELD] = DISCRETE_GPU;
}

static int create(void *physical, struct device_info *info, void *allocator, void *device) {
	is_later = present(FAULTS "/later");
	has_matrices = 0;
	for (uint32_t i = 0; i < info->extension_count; i++) {
		has_matrices |= !strcmp(info->extensions[i], "VK_KHR_cooperative_matrix");
	}
	return real_create(physical, info, allocator, device);
}

static void destroy(void *device, void *allocator) {
	is_later = 0;
	real_destroy(device, allocator);
}

static void dispatch(void *commands, uint32_t x, uint32_t y, uint32_t z) {
	if (has_matrices && present(FAULTS "/crash")) _exit(139);
	if (has_matrices && present(FAULTS "/matrices")) return;
	if (!present(FAULTS "/miscompute") && !is_later) real_dispatch(commands, x, y, z);
}

static int counter(void *device, void *semaphore, uint64_t *value) {
	int result = real_counter(device, semaphore, value);
	if (present(FAULTS "/hang")) *value = 0;
	return result;
}

// budget is 0 if there is none.
static int64_t budget(void) {
	long long bytes = 0;
	FILE *file = fopen(FAULTS "/budget", "r");
	if (!file) return 0;
	if (fscanf(file, "%lld", &bytes) != 1) bytes = 0;
	fclose(file);
	return bytes;
}

static void memory_properties(void *device, struct memory_properties *properties) {
	real_memory(device, properties);
	int64_t bytes = budget();
	if (!properties->budget || !bytes) return;
	properties->budget->budgets[0] = bytes;
	properties->budget->usages[0] = usage;
}

// note replaces an allocation in the list. Free entries have no memory.
static void note(void *old, struct allocation new) {
	for (struct allocation *a = allocations; a < allocations + 4096; a++) {
		if (a->memory != old) continue;
		usage += new.size - a->size;
		*a = new;
		break;
	}
	FILE *file = fopen(FAULTS "/usage.new", "w");
	if (!file) return;
	fprintf(file, "%lld", (long long)usage);
	fclose(file);
	rename(FAULTS "/usage.new", FAULTS "/usage");
}

static int allocate(void *device, struct allocation_info *info, void *allocator, void **memory) {
	int64_t bytes = budget();
	if (taken(FAULTS "/refuse") || (bytes && usage + info->size > bytes)) return OUT_OF_DEVICE_MEMORY;
	int result = real_allocate(device, info, allocator, memory);
	if (!result) note(0, (struct allocation){*memory, info->size});
	return result;
}

static int map(void *device, void *memory, uint64_t offset, uint64_t size, uint32_t flags, void *bytes) {
	note(memory, (struct allocation){0});
	return real_map(device, memory, offset, size, flags, bytes);
}

static void free_memory(void *device, void *memory, void *allocator) {
	note(memory, (struct allocation){0});
	real_free(device, memory, allocator);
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
	if (!strcmp(name, "vkDestroyDevice")) return real_destroy = real, destroy;
	if (!strcmp(name, "vkGetSemaphoreCounterValue")) return real_counter = real, counter;
	if (!strcmp(name, "vkCmdDispatch")) return real_dispatch = real, dispatch;
	if (!strcmp(name, "vkAllocateMemory")) return real_allocate = real, allocate;
	if (!strcmp(name, "vkMapMemory")) return real_map = real, map;
	if (!strcmp(name, "vkFreeMemory")) return real_free = real, free_memory;
	if (!strcmp(name, "vkGetPhysicalDeviceMemoryProperties2")) return real_memory = real, memory_properties;
	if (!strcmp(name, "vkQueueSubmit")) return real_submit = real, submit;
	return real;
}

static void *device_lookup(void *device, const char *name) { return intercept(name, real_device_lookup(device, name)); }

void *vkGetInstanceProcAddr(void *instance, const char *name) {
	lookup real = dlsym(dlopen(LOADER, RTLD_NOW), "vkGetInstanceProcAddr");
	return intercept(name, real(instance, name));
}
