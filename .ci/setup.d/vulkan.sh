# shellcheck shell=bash disable=SC2154 # .ci/run sets tools
# Mesa's software Vulkan driver, the loader, the validation layers and the shader compiler.
install_vulkan() {
	install_conda "$@"
	# Only these join the paths, so that conda's other programs and libraries shadow none of the system's.
	mkdir "$1/chosen"
	ln -s ../bin/glslc ../lib/libvulkan.so.1 ../lib/libVkLayer_khronos_validation.so "$1/chosen"
}
install vulkan chosen mesa-lavapipe=26.2.3 shaderc=2026.3 libvulkan-loader=1.4.341.0 vulkan-validation-layers=1.4.341
export LD_LIBRARY_PATH=$tools/vulkan/chosen${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export VK_ICD_FILENAMES=$tools/vulkan/share/vulkan/icd.d/lvp_icd.x86_64.json VK_LAYER_PATH=$tools/vulkan/share/vulkan/explicit_layer.d
export MESA_SHADER_CACHE_DIR=$tools/mesa-cache
