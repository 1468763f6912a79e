package hardware

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/windows"
)

// From winioctl.h and winnt.h.
const (
	ioctlStorageGetDeviceNumber      = 0x2D1080
	ioctlStorageQueryProperty        = 0x2D1400
	storageDeviceSeekPenaltyProperty = 7
	fileAddSubdirectory              = 0x4
)

// mounted lists the drives that have letters.
func mounted() (drives Drives) {
	letters, _ := windows.GetLogicalDrives()
	for i := range 26 {
		if letters&(1<<i) == 0 {
			continue
		}
		volume := fmt.Sprintf("%c:", 'A'+i)
		d := Drive{Root: volume + `\`}
		if windows.GetDriveType(windows.StringToUTF16Ptr(d.Root)) == windows.DRIVE_FIXED {
			disk, solidState := describeVolume(volume)
			d.Disk = cmp.Or(disk, volume)
			d.SolidState = solidState
		}
		drives = append(drives, d)
	}
	return drives
}

// describeVolume opens the volume with no access to its data, which needs no administrator.
func describeVolume(volume string) (disk string, solidState bool) {
	handle, err := openExisting(`\\.\`+volume, 0, 0)
	if err != nil {
		return "", false
	}
	defer windows.Close(handle)
	var returned uint32

	var number struct{ deviceType, device, partition uint32 } // STORAGE_DEVICE_NUMBER
	err = windows.DeviceIoControl(handle, ioctlStorageGetDeviceNumber, nil, 0,
		(*byte)(unsafe.Pointer(&number)), uint32(unsafe.Sizeof(number)), &returned, nil)
	if err == nil {
		disk = fmt.Sprint("disk ", number.device)
	}

	query := [3]uint32{storageDeviceSeekPenaltyProperty} // STORAGE_PROPERTY_QUERY, for a standard query
	var penalty struct {                                 // DEVICE_SEEK_PENALTY_DESCRIPTOR
		version, size uint32
		incurred      byte
	}
	err = windows.DeviceIoControl(handle, ioctlStorageQueryProperty,
		(*byte)(unsafe.Pointer(&query)), uint32(unsafe.Sizeof(query)),
		(*byte)(unsafe.Pointer(&penalty)), uint32(unsafe.Sizeof(penalty)), &returned, nil)
	return disk, err == nil && uintptr(returned) > unsafe.Offsetof(penalty.incurred) && penalty.incurred == 0
}

// canHoldLargeFiles reports whether this user can make a folder in this one, and files of over 4 GiB there.
func canHoldLargeFiles(folder string) bool {
	handle, err := openExisting(filepath.Clean(folder), fileAddSubdirectory, windows.FILE_FLAG_BACKUP_SEMANTICS)
	if err != nil {
		return false
	}
	defer windows.Close(handle)
	var (
		flags uint32
		kind  [windows.MAX_PATH + 1]uint16
	)
	err = windows.GetVolumeInformationByHandle(handle, nil, 0, nil, nil, &flags, &kind[0], uint32(len(kind)))
	isFAT := strings.HasPrefix(windows.UTF16ToString(kind[:]), "FAT")
	return err == nil && flags&windows.FILE_READ_ONLY_VOLUME == 0 && !isFAT
}

func openExisting(path string, access, flags uint32) (windows.Handle, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return 0, err
	}
	const shareAll = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	return windows.CreateFile(name, access, shareAll, nil, windows.OPEN_EXISTING, flags, 0)
}
