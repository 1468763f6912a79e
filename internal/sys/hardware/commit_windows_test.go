package hardware

import "testing"

const gib = 1 << 30

func TestPageFileSettings(t *testing.T) {
	for _, c := range []struct {
		setting, path string
		maximum       int64
	}{
		{`?:\pagefile.sys`, `E:\pagefile.sys`, 0},
		{`c:\pagefile.sys 0 0`, `c:\pagefile.sys`, 0},
		{`d:\pagefile.sys 1024 8192`, `d:\pagefile.sys`, 8 * gib},
		{``, ``, 0},
	} {
		if path, maximum := parsePageFile(c.setting, "E:"); path != c.path || maximum != c.maximum {
			t.Errorf("%q: %q, up to %d bytes", c.setting, path, maximum)
		}
	}
}

func TestHowFarAPageFileCanGrow(t *testing.T) {
	for _, c := range []struct {
		name                                  string
		ram, size, maximum, free, total, want int64 // GiB
	}{
		{"to three times the RAM", 32, 2, 0, 900, 2000, 94},
		{"to an eighth of the drive", 64, 4, 0, 300, 480, 56},
		{"to 4 GiB with little RAM", 1, 1, 0, 300, 480, 3},
		{"until the drive is nearly full", 32, 2, 0, 10, 1000, 8},
		{"not on a full drive", 32, 2, 0, 1, 1000, 0},
		{"to the user's maximum", 32, 4, 16, 900, 2000, 12},
		{"not at a fixed size", 32, 8, 8, 900, 2000, 0},
	} {
		file := pageFile{c.size * gib, c.maximum * gib, c.free * gib, c.total * gib}
		if got := file.growth(c.ram * gib); got != c.want*gib {
			t.Errorf("%s: by %d bytes, want %d GiB", c.name, got, c.want)
		}
	}
}
