//go:build linux

// Slowfs mirrors a directory, read-only, through FUSE and makes chosen files
// behave as if they lay on a slow or hung drive.
//
//	slowfs -src DIR -mnt DIR -match SUBSTRING -iops N -depth D [-mbps M]
//
// The drive serves D reads at once and takes D/N seconds for each, so it gives
// N reads/s to a reader that keeps D in flight and N/D to a serial one. The
// bytes also pass through one link of M MB/s that all reads share, and a read
// takes the longer of the two times. So small reads get N a second, and large
// ones M MB/s. Files whose path below -src does not contain SUBSTRING are not
// slowed, hung or counted.
//
// Standard output gets "ready" once mounted. Each line of standard input is
// answered with the counts of reads; "hang" and "resume" also do what they say.
// The end of the input, SIGTERM or SIGINT unmounts. The page cache works as on a
// real drive, except that opening a matching file empties its cache.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "slowfs:", err)
		os.Exit(1)
	}
}

func run() error {
	src := flag.String("src", "", "`directory` to mirror")
	mnt := flag.String("mnt", "", "existing `directory` to mount on")
	match := flag.String("match", "", "slow the files whose path contains this `substring` (default all)")
	iops := flag.Float64("iops", 430, "reads per second with a full queue")
	depth := flag.Int("depth", 1, "reads served at once; each takes depth/iops seconds")
	mbps := flag.Float64("mbps", 500, "MB/s that large reads get")
	flag.Parse()
	if *src == "" || *mnt == "" || flag.NArg() > 0 {
		return errors.New("usage: slowfs -src DIR -mnt DIR [-match SUBSTRING] [-iops N] [-depth D] [-mbps M]")
	}
	if !(*iops > 0 && *depth > 0 && *mbps > 0) {
		return errors.New("-iops, -depth and -mbps must be positive")
	}
	if info, err := os.Stat(*src); err != nil || !info.IsDir() {
		return fmt.Errorf("-src %s is not a directory", *src)
	}

	drv := newDrive(*iops, *depth, *mbps)
	root := &node{
		LoopbackNode: &fs.LoopbackNode{RootData: &fs.LoopbackRoot{Path: *src}},
		policy:       &policy{drive: drv, match: *match},
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()

	timeout := time.Second
	_, err := fs.Mount(*mnt, root, &fs.Options{
		EntryTimeout: &timeout,
		AttrTimeout:  &timeout,
		MountOptions: fuse.MountOptions{
			Name:          "slowfs",
			FsName:        "slowfs",
			Options:       []string{"ro"},
			DirectMount:   true,    // falls back on fusermount when not root
			MaxWrite:      1 << 20, // also the largest read the kernel sends
			MaxBackground: 1024,    // the default would cap readahead at 12 in flight
			DisableSplice: true,    // 1 MiB replies do not fit a pipe

			// Without this, O_DIRECT reads through io_uring run one at a time.
			ExtraCapabilities: fuse.CAP_ASYNC_DIO,
		},
	})
	if err != nil {
		return fmt.Errorf("mount %s: %w", *mnt, err)
	}
	fmt.Println("ready")
	go func() {
		defer stop()
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			fmt.Println(drv.obey(lines.Text()))
		}
	}()
	<-ctx.Done()
	return detach(*mnt)
}

// detach unmounts even while files are open. Their reads, hung ones included,
// fail once this process has exited.
func detach(mnt string) error {
	if syscall.Unmount(mnt, syscall.MNT_DETACH) == nil {
		return nil
	}
	if out, err := exec.CommandContext(context.Background(), "fusermount3", "-uz", mnt).CombinedOutput(); err != nil {
		return fmt.Errorf("unmount %s: %w: %s", mnt, err, out)
	}
	return nil
}
