package units

import "testing"

func TestFiguresHaveThreeDigits(t *testing.T) {
	for got, want := range map[string]string{
		Memory(3 << 30): "3.00 GiB", Memory(45 << 29): "22.5 GiB", Memory(700 << 20): "700 MiB", Memory(-1): "0 B",
		File(28_800_138_432): "28.8 GB", File(9_110_000): "9.11 MB", Count(8069): "8,069",
		File(20): "20 B", File(999_999): "1.00 MB", File(999_499): "999 kB",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
