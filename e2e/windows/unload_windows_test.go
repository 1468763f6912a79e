package windows

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/windows"
)

func (s *server) wantCommand(path, model, wantStatus, wantModel string) {
	s.t.Helper()
	var reply struct{ Status, Model string }
	s.call(http.MethodPost, path, map[string]string{"model": model}, &reply)
	if reply.Status != wantStatus || reply.Model != wantModel {
		s.t.Errorf("%s: got %+v", path, reply)
	}
}

func TestUnloadSwitchAndStop(t *testing.T) {
	s := serve(t)
	s.wantReferenceAnswer()
	engine := s.engine()
	s.wantCommand("/unload", "", "unloaded", "qwen4exp-tiny")
	if event := must(windows.WaitForSingleObject(engine, 0)); event != windows.WAIT_OBJECT_0 {
		t.Error("the engine outlived the unload")
	}
	s.wantReferenceAnswer()

	s.wantCommand("/load", must(filepath.Abs("../../testdata/llama-tiny/model.gguf")), "ok", "model")
	s.wantCommand("/load", "qwen4exp-tiny", "ok", "qwen4exp-tiny")
	s.wantReferenceAnswer()

	port := s.url[strings.LastIndexByte(s.url, ':')+1:]
	start(t, nil, "serve", fixture, "--port", port).shows("in use by strata")
	s.wantCommand("/stop", "", "stopping", "")
	if status := exitStatus(t, s.handle); status != 0 {
		t.Errorf("exit status %#x", status)
	}
}
