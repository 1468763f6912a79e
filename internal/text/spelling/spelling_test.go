package spelling

import "testing"

func TestNearest(t *testing.T) {
	words := []string{"port", "host", "max-context", "max-queue", "kv"}
	for word, want := range map[string]string{
		"prot": "port", "HOST": "host", "max-contxt": "max-context", "maxcontext": "max-context", "vk": "kv",
		"temperature": "", "exe": "", "": "", "端口": "",
	} {
		if got, ok := Nearest(word, words); got != want || ok != (want != "") {
			t.Errorf("%q: got %q, want %q", word, got, want)
		}
	}
}
