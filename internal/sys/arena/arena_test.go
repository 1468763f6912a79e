package arena

import (
	"bytes"
	"os"
	"testing"
)

func filled(t *testing.T, size int) *Arena {
	t.Helper()
	a, err := New(int64(size))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(a.Close)
	copy(a.Bytes, bytes.Repeat([]byte{1}, size))
	return a
}

func TestDiscardSparesPartsOfPagesAndLeavesTheRestUsable(t *testing.T) {
	page := os.Getpagesize()
	a := filled(t, 6*page)
	if err := a.Lock(); err != nil {
		t.Fatal(err)
	}
	Discard(nil)
	Discard(a.Bytes[1:10])
	Discard(a.Bytes[1 : page+1])
	Discard(a.Bytes[2*page : 3*page])
	Discard(a.Bytes[page+1 : 5*page-1]) // the third page again, and the fourth
	copy(a.Bytes[2*page:], bytes.Repeat([]byte{1}, 2*page))
	if err := a.Lock(); err != nil {
		t.Fatal(err)
	}
	if kept := bytes.Count(a.Bytes, []byte{1}); kept != len(a.Bytes) {
		t.Errorf("%d of %d bytes are as they were written", kept, len(a.Bytes))
	}
}
