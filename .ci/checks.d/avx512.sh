#!/usr/bin/env bash
# Runs the AVX-512 kernels on a Tiger Lake that Bochs emulates, which has VNNI and VBMI. The emulator is some hundred
# times slower than a processor, so the tests are those that compare bits with the AVX2 kernels, and check bounds.
# An argument is a pattern for other tests.
set -euo pipefail
linux=${STRATA_CI_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/strata-ci}/linux/image
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/root" "$work/disc"

go test -vet=off -c -ldflags='-s -w' -o "$work/root/kernels" ./internal/engine/device/cpu/kernel
cp /bin/busybox "$work/root"
cp "$linux" "$work/disc/linux"
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 "$work/disc"
cd "$work"

# Go's garbage collector has AVX-512 code of its own, which crashes in Bochs 2.7.
cat >root/init <<EOF
#!/busybox sh
GOGC=off /kernels -test.v -test.short -test.run '${1:-EveryVariant|SameBits|StayWithin}'
echo "exit status \$?"
/busybox sleep 1
/busybox poweroff -f
EOF
chmod +x root/init
(cd root && find . | /bin/busybox cpio -o -H newc >../disc/initrd 2>/dev/null)

# Linux turns AVX off, or hangs, if it uses Bochs's forms of the features that are cleared here.
cat >disc/isolinux.cfg <<'EOF'
default tests
label tests
kernel linux
append initrd=initrd console=ttyS0,115200 loglevel=1 nokaslr mitigations=off noxsaves clearcpuid=xsavec,fsrm,pku,aperfmperf
EOF
genisoimage -quiet -o disc.iso -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table disc

cat >bochsrc <<'EOF'
cpu: model=tigerlake, ips=200000000, reset_on_triple_fault=0
megs: 1024
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
display_library: term
vga: update_freq=1
sound: driver=dummy
speaker: enabled=0
panic: action=fatal
log: bochs.log
EOF
echo continue >debugger
# Bochs ignores milder signals, and fails even after a clean power-off.
TERM=vt100 timeout --signal KILL 900 bochs-bin -q -f bochsrc -rc debugger </dev/null >/dev/null 2>&1 || true

tr -d '\r' <console | grep -vE '^ *(=== RUN| --- PASS)'
(($# > 0)) || grep -q 'AVX-512 VNNI with 512-bit products and look-ups' console
grep -q '^exit status 0' console
