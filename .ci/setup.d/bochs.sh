# shellcheck shell=bash
# Debian's Bochs, and a Linux for it to boot. That is only unpacked, so the machine's own boot is untouched.
install_debian bochs bochs-term bochsbios vgabios isolinux syslinux-common genisoimage busybox-static
install_linux() (
	mkdir "$1"
	cd "$1" || exit
	update_debian
	apt-get download -qq "$(apt-cache depends "$2" | awk '/Depends: linux-image/ { print $2 }')"
	dpkg-deb --fsys-tarfile ./*.deb | tar -xO --wildcards './boot/vmlinuz*' >image
	rm ./*.deb
)
install linux . linux-image-cloud-amd64
