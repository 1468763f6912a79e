package statedir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"strata/internal/files/storage"
)

// A file is a header, the contents, and a CRC-32C of both.
const (
	magic        = "strata\x00\x01"
	kindBytes    = 20
	checksumSize = 4
	// HeaderSize is the length of what Header returns.
	HeaderSize = len(magic) + kindBytes + 4 + 32

	// pieceBytes is how much is summed at a time: it stays in the processor's cache, and the assembly that sums it
	// can't be preempted.
	pieceBytes = 1 << 20
)

// Why a file that exists is not used.
var (
	ErrDamaged = errors.New("it is damaged")
	ErrForeign = errors.New("it is from another model or version")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Kind names a format. Version changes whenever the meaning of the contents does.
type Kind struct {
	// Name has at most 20 bytes.
	Name    string
	Version uint32
}

// Header returns the bytes that begin every file of a kind that belongs to the model with the given identity.
func Header(kind Kind, identity [32]byte) []byte {
	header := append([]byte(magic), kind.Name...)
	header = append(header, make([]byte, kindBytes-len(kind.Name))...)
	return append(binary.LittleEndian.AppendUint32(header, kind.Version), identity[:]...)
}

// CheckHeader reads the start of a file, and says why it is not the given header.
func CheckHeader(r io.Reader, header []byte) error {
	found := make([]byte, HeaderSize)
	switch _, err := io.ReadFull(r, found); {
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return ErrDamaged
	case err != nil:
		return err
	case !bytes.HasPrefix(found, []byte(magic)):
		return ErrDamaged
	case !bytes.Equal(found, header):
		return ErrForeign
	}
	return nil
}

// Write stores the parts, one after another, in place of any file of that name.
func (d *Dir) Write(name string, kind Kind, identity [32]byte, parts ...[]byte) error {
	return d.Replace(name, func(w io.Writer) error {
		sum := crc32.New(castagnoli)
		both := io.MultiWriter(w, sum)
		for _, part := range slices.Concat([][]byte{Header(kind, identity)}, parts) {
			for piece := range slices.Chunk(part, pieceBytes) {
				if _, err := both.Write(piece); err != nil {
					return err
				}
			}
		}
		_, err := w.Write(sum.Sum(nil))
		return err
	})
}

// Replace atomically stores what write writes, for files that have a format of their own.
// Nothing is synced: what a power cut damages, the checksums catch.
func (d *Dir) Replace(name string, write func(io.Writer) error) (err error) {
	if d == nil {
		return ErrNoFolder
	}
	defer func() {
		if err != nil {
			d.ReportUnwritable(err)
		}
	}()
	folder := filepath.Dir(d.Path(name))
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	file, err := d.fsys.CreateTemp(folder, partialPrefix)
	if err != nil {
		return err
	}
	err = write(file)
	if closeErr := file.Close(); err == nil {
		err = closeErr
	}
	if err == nil {
		err = os.Rename(file.Name(), d.Path(name))
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// Read returns a file's contents. For an absent file the error is fs.ErrNotExist.
func (d *Dir) Read(name string, kind Kind, identity [32]byte) ([]byte, error) {
	var contents []byte
	err := d.read(name, Header(kind, identity), func(size int64) [][]byte {
		contents = make([]byte, size)
		return [][]byte{contents}
	})
	if err != nil {
		return nil, err
	}
	return contents, nil
}

// ReadInto fills the parts, which together must have the size of the contents. After an error they are undefined.
func (d *Dir) ReadInto(name string, kind Kind, identity [32]byte, parts ...[]byte) error {
	return d.read(name, Header(kind, identity), func(int64) [][]byte { return parts })
}

func (d *Dir) read(name string, header []byte, roomFor func(size int64) [][]byte) error {
	if d == nil {
		return fs.ErrNotExist
	}
	file, err := d.OpenStream(name, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return fs.ErrNotExist
	}
	if err == nil {
		defer file.Close()
		err = readChecked(file, header, roomFor)
	}
	if err != nil {
		d.ReportIgnored(name, err)
	}
	return err
}

func readChecked(file *storage.Stream, header []byte, roomFor func(size int64) [][]byte) error {
	if err := CheckHeader(file, header); err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	left := info.Size() - int64(HeaderSize+checksumSize)
	if left < 0 {
		return ErrDamaged
	}
	sum := crc32.Checksum(header, castagnoli)
	for _, part := range roomFor(left) {
		left -= int64(len(part))
		if left < 0 {
			return ErrDamaged
		}
		for piece := range slices.Chunk(part, pieceBytes) {
			if _, err := io.ReadFull(file, piece); err != nil {
				return err
			}
			sum = crc32.Update(sum, castagnoli, piece)
		}
	}
	var stored [checksumSize]byte
	if _, err := io.ReadFull(file, stored[:]); err != nil {
		return err
	}
	if left != 0 || sum != binary.BigEndian.Uint32(stored[:]) {
		return ErrDamaged
	}
	return nil
}
