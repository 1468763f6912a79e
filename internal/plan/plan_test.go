package plan

import (
	"errors"
	"flag"
	"reflect"
	"slices"
	"strings"
	"testing"

	"strata/internal/contract"

	"pgregory.net/rapid"
)

const gib = 1 << 30

// released is ISTA's IQ2_XS with a Q2_0 draft layer, from the published sizes of its shards and its experts' types.
func released() Model {
	const weights, values, down = 39225954592, 2 * 640 * 2560 / 256, 640 * 2560 / 64 * 18
	m := FlashNext(weights+28800138432, 28800138432, 512)
	m.ExpertBytes = slices.Concat(
		slices.Repeat([]int64{values*82 + down}, 34), slices.Repeat([]int64{values*66 + down}, 11),
		slices.Repeat([]int64{values*56 + down}, 3))
	m.Dense = weights - m.allExperts()
	m.ExpertBytes, m.Experts = append(m.ExpertBytes, 3*down), append(m.Experts, 512)
	m.Draft = true
	return m
}

var (
	targetPC   = Machine{RAM: 46 * gib, TotalRAM: 63 * gib, GPU: &GPU{VRAM: 23 * gib}, SlowDrive: true}
	smallCard  = Machine{RAM: 28 * gib, TotalRAM: 32 * gib, GPU: &GPU{VRAM: 11 * gib}}
	integrated = Machine{RAM: 58 * gib, TotalRAM: 64 * gib, GPU: &GPU{VRAM: 32 * gib, Integrated: true}}
	noGPU      = Machine{RAM: 58 * gib, TotalRAM: 64 * gib}
)

func mustMake(t *testing.T, m Model, machine Machine, o contract.Settings) *Plan {
	t.Helper()
	p, err := Make(m, machine, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Log("\n" + strings.Join(slices.Concat(p.Lines(), p.Notes), "\n"))
	checkInvariants(t, &m, machine, o, p)
	return p
}

func (p *Plan) item(name string) Item {
	for _, item := range p.Items {
		if item.Name == name {
			return item
		}
	}
	return Item{}
}

// checkInvariants adds up what a back end would allocate from the plan's settings, and not only from its items.
func checkInvariants(t rapid.TB, m *Model, machine Machine, o contract.Settings, p *Plan) {
	t.Helper()
	parallel, context, reserve := int64(max(o.Parallel, 1)), max(o.MaxContext, 0), int64(700<<20)
	if o.Parallel == 0 {
		parallel = 4
	}
	if context == 0 {
		context = m.Context
	}
	if o.VRAMReserve.Set {
		reserve = o.VRAMReserve.Value
	}
	inVRAM, inRAM, ring, lent := countExperts(t, m, machine, p)
	total := p.Total()
	ram := total.RAM
	if gpu := machine.GPU; gpu != nil {
		kv := max(p.CacheRAM, m.sequence(context))
		if p.KVResident > 0 {
			kv = parallel*m.State + m.pages(p.KVResident) + max(p.CacheRAM, m.pages(context))/16
		}
		loan := ring + p.PrefillWorkspace + p.Mirror
		if used := m.Dense + inVRAM - lent + loan + p.Workspace + kv; lent > loan ||
			used > total.VRAM || total.VRAM > gpu.VRAM-reserve {
			t.Fatalf("%d bytes of VRAM are used, %d planned and %d to be had", used, total.VRAM, gpu.VRAM-reserve)
		}
		if gpu.Integrated {
			ram += total.VRAM
		}
	}
	if experts := p.item("experts"); experts.RAM < inRAM || experts.VRAM != inVRAM ||
		experts.VRAM+experts.RAM+experts.Disk < m.allExperts() {
		t.Fatalf("the experts' item is %+v, with %d bytes in slots and %d held", experts, inVRAM, inRAM)
	}
	if ram > p.RAM || o.RAM == 0 && machine.Commit == 0 && p.RAM != machine.RAM {
		t.Fatalf("%d bytes of RAM are planned, of %d", ram, p.RAM)
	}
	if machine.Commit > 0 && total.RAM+total.VRAM > machine.Commit {
		t.Fatalf("%+v is more than a commit of %d", total, machine.Commit)
	}
	// The table gives way, unless the user has set a bound.
	if pagesInRAM := machine.GPU == nil || p.KVResident > 0; pagesInRAM {
		if room := p.item("KV and saved states").RAM + p.TableRAM; room < m.sequence(p.Context) {
			t.Fatalf("a context of %d has %d bytes", p.Context, room)
		}
	}
	if table := p.item("n-gram table"); table.RAM+table.Disk != m.Table || p.Chunk < 1 ||
		p.Context < min(context, 4096) {
		t.Fatalf("the table is %+v, the chunk %d and the context %d", table, p.Chunk, p.Context)
	}
	for _, item := range p.Items {
		if min(item.VRAM, item.RAM, item.Disk) < 0 {
			t.Fatalf("%+v", item)
		}
	}
}

func TestTheTargetPCHoldsMostOfTheTable(t *testing.T) {
	m := released()
	p := mustMake(t, m, targetPC, contract.Settings{})
	if experts := p.item("experts"); p.Held == nil || experts.Disk > 0 || experts.VRAM < 12*gib {
		t.Errorf("the experts should be in VRAM or in RAM, and not in both: %+v", experts)
	}
	if p.TableRAM < m.Table*6/10 || p.Context != 262144 || p.Slots[48] != 512 || p.StreamRows == 0 || p.Chunk < 2048 {
		t.Errorf("%+v", p)
	}
	if left := 23*gib - 700<<20 - p.Total().VRAM; left > 100<<20 {
		t.Errorf("%d MiB of VRAM are unused", left>>20)
	}
}

func TestExpertsHaveCopiesOnlyInRAMThatIsSpare(t *testing.T) {
	fastDrive, large := targetPC, targetPC
	fastDrive.SlowDrive, fastDrive.RAM = false, 56*gib
	large.RAM, large.TotalRAM = 120*gib, 128*gib
	if p := mustMake(t, released(), fastDrive, contract.Settings{}); p.Held != nil || p.TableRAM > 0 {
		t.Errorf("with a fast drive: %+v", p)
	}
	if p := mustMake(t, released(), large, contract.Settings{}); p.Held != nil || p.TableRAM != released().Table {
		t.Errorf("with 128 GiB: %+v", p)
	}
}

func TestASmallCardReadsItsColdestExpertsFromTheFile(t *testing.T) {
	p := mustMake(t, released(), smallCard, contract.Settings{})
	if experts := p.item("experts"); experts.VRAM < 4*gib || experts.RAM < 22*gib || experts.Disk == 0 ||
		p.Context < 131072 || p.Chunk < 8192 {
		t.Errorf("%+v, with a context of %d", experts, p.Context)
	}
	if notes := strings.Join(p.Notes, "\n"); !strings.Contains(notes, "read from the drive") ||
		!strings.Contains(notes, "of the context's 262144") {
		t.Errorf("the notes are %q", notes)
	}
}

// Windows' desktop leaves about 11 GiB of such a card, and a browser may take one more.
func TestA12GBCardReadsChunksOf8192AndMirrorsTheWholeContext(t *testing.T) {
	for _, vram := range []int64{10 * gib, 11 * gib, 11*gib + gib/2} {
		for _, ram := range []int64{28 * gib, 58 * gib} {
			m := released()
			p := mustMake(t, m, Machine{RAM: ram, TotalRAM: ram + 4*gib, GPU: &GPU{VRAM: vram}}, contract.Settings{})
			t.Logf("a chunk sends %.1f GB, in slices of %d rows", float64(m.allExperts()-
				m.bytesOf(p.fixedSlots()[:48])-512*m.ExpertBytes[48])/1e9, p.FeedRows)
			if p.Chunk < 8192 || p.StreamRows == 0 || p.Mirror < int64(p.Context/pagePositions)*m.LayerPage {
				t.Errorf("with %d MiB of VRAM and %d of RAM: %+v", vram>>20, ram>>20, p)
			}
		}
	}
}

func TestAnIntegratedGPUSharesTheRAM(t *testing.T) {
	p := mustMake(t, released(), integrated, contract.Settings{})
	if experts := p.item("experts"); experts.VRAM < 20*gib || experts.Disk > 0 || p.Held == nil || p.StreamRows > 0 {
		t.Errorf("%+v", p)
	}
	mustMake(t, released(), Machine{RAM: 26 * gib, TotalRAM: 32 * gib, GPU: integrated.GPU}, contract.Settings{})
}

func TestWithoutAGPUWeightsAreInRAMIfTheyFit(t *testing.T) {
	m := released()
	p := mustMake(t, m, noGPU, contract.Settings{})
	if p.Total().VRAM > 0 || p.item("experts").RAM != m.allExperts() || p.Summary() != "all in RAM" ||
		len(p.Notes) > 0 {
		t.Errorf("%+v", p)
	}
	p = mustMake(t, m, Machine{RAM: 28 * gib, TotalRAM: 32 * gib}, contract.Settings{})
	if p.ExpertsInFile < 13*gib || p.ExpertsInFile > 16*gib || len(p.Notes) == 0 ||
		p.Context < 131072 || p.Chunk < 8192 || p.item("workspace").RAM > gib/4 {
		t.Errorf("with 32 GiB: %+v", p)
	}
	if _, err := Make(m, Machine{}, contract.Settings{}); err != nil {
		t.Errorf("a system that won't say what is free: %v", err)
	}
}

func TestASmallModelIsAllInVRAM(t *testing.T) {
	if p := mustMake(t, Estimate(5e9), smallCard, contract.Settings{}); p.KVResident > 0 ||
		p.Summary() != "all in VRAM" || p.Chunk != 2048 {
		t.Errorf("%+v", p)
	}
}

func TestTheExpertCacheIsCountedInLargestExperts(t *testing.T) {
	m := released()
	got := mustMake(t, m, targetPC, contract.Settings{ExpertCache: contract.Some(4000)}).item("experts").VRAM
	if got > 4000*m.ExpertBytes[0] || got < 3950*m.ExpertBytes[0] {
		t.Errorf("%d bytes", got)
	}
	if p := mustMake(t, m, targetPC, contract.Settings{ExpertCache: contract.Some(0)}); sum(p.Slots) > 0 ||
		len(p.Notes) > 0 {
		t.Errorf("%+v", p)
	}
	if p := mustMake(t, m, targetPC, contract.Settings{ExpertCache: contract.Some(20000)}); len(p.Notes) != 1 ||
		!strings.Contains(p.Notes[0], "asks for 20000") {
		t.Errorf("the notes are %q", p.Notes)
	}
}

func TestAShortageSaysWhatWouldFit(t *testing.T) {
	card := func(vram int64) Machine { return Machine{RAM: 58 * gib, TotalRAM: 64 * gib, GPU: &GPU{VRAM: vram}} }
	for _, c := range []struct {
		machine Machine
		options contract.Settings
		want    string
	}{
		{Machine{RAM: 3 * gib, TotalRAM: 4 * gib}, contract.Settings{},
			"of RAM, and 3.00 GiB is free; add RAM, or choose a model with at most"},
		{Machine{RAM: 3 * gib, TotalRAM: 64 * gib}, contract.Settings{}, "GiB more, or choose"},
		{noGPU, contract.Settings{RAM: 2 * gib}, "a larger --ram-mib"},
		{card(2 * gib), contract.Settings{}, "of VRAM, and 2.00 GiB is free"},
		{card(8 * gib), contract.Settings{Chunk: 65536}, "a smaller --prefill"},
		{card(8 * gib), contract.Settings{KVResident: contract.Some(0)}, "--kv-resident auto"},
		{card(8 * gib), contract.Settings{Parallel: 32}, "--parallel 1"},
		{card(8 * gib), contract.Settings{VRAMReserve: contract.Some(int64(6 * gib))}, "a smaller --vram-reserve-mib"},
	} {
		_, err := Make(released(), c.machine, c.options)
		short, ok := errors.AsType[*Shortage](err)
		if !ok || !strings.Contains(err.Error(), c.want) {
			t.Fatalf("got %v, want %q", err, c.want)
		}
		for _, free := range []int64{short.Need - 1, short.Need} {
			if c.machine.GPU != nil {
				c.machine.GPU.VRAM = free
			} else {
				c.options.RAM = free
			}
			if _, err := Make(released(), c.machine, c.options); err == nil != (free == short.Need) {
				t.Errorf("with %d bytes of the %d that were asked for: %v", free, short.Need, err)
			}
		}
	}
}

func drawCase(t *rapid.T) (m Model, machine Machine, o contract.Settings) {
	bytes := func(name string, bits int) int64 {
		return rapid.Int64Range(512, 1023).Draw(t, name) << (bits - rapid.IntRange(0, 7).Draw(t, name+"'s scale")) >> 10
	}
	maybe := func(name string, most int) contract.Optional[int] { return optional(t, name, rapid.IntRange(0, most)) }
	some := func(name string, value int64) int64 { return rapid.SampledFrom([]int64{0, value}).Draw(t, "has "+name) }
	m = Model{
		Dense: bytes("dense", 32), Table: some("table", bytes("table", 35)), Context: int(bytes("context", 18)),
		State: some("state", bytes("state", 27)), Page: bytes("page", 23), Row: bytes("row", 20), Workspace: 96 << 20,
		Staging: 64 << 20, LayerPage: bytes("layer's page", 20),
		ChunkRow: bytes("chunk row", 17), Routers: bytes("routers", 27), Draft: rapid.Bool().Draw(t, "draft"),
	}
	for range rapid.IntRange(0, 8).Draw(t, "layers") {
		m.ExpertBytes = append(m.ExpertBytes, bytes("expert", 24))
		m.Experts = append(m.Experts, rapid.IntRange(2, 512).Draw(t, "experts"))
	}
	machine = Machine{RAM: bytes("RAM", 37), SlowDrive: rapid.Bool().Draw(t, "slow")}
	machine.Commit = some("commit", bytes("commit", 38))
	machine.TotalRAM = machine.RAM + bytes("taken", 34)
	if rapid.IntRange(0, 4).Draw(t, "GPU") < 4 {
		machine.GPU = &GPU{VRAM: bytes("VRAM", 36), Integrated: rapid.Bool().Draw(t, "integrated")}
	}
	return m, machine, contract.Settings{
		MaxContext: int(some("context", bytes("max context", 19))), Parallel: rapid.IntRange(0, 16).Draw(t, "parallel"),
		Chunk: int(some("chunk", bytes("chunk", 13))), RAM: some("limit", bytes("limit", 37)),
		CacheRAM:    some("cache", bytes("cache", 34)),
		ExpertCache: maybe("expert cache", 5000), KVResident: maybe("resident", 1<<16),
		VRAMReserve: optional(t, "reserve", rapid.Int64Range(0, gib)),
	}
}

func TestNoPlanOverfillsAnything(t *testing.T) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "5000")); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		m, machine, o := drawCase(t)
		p, err := Make(m, machine, o)
		if again, _ := Make(m, machine, o); !reflect.DeepEqual(p, again) {
			t.Fatalf("two plans differ:\n%+v\n%+v", p, again)
		}
		if err == nil {
			checkInvariants(t, &m, machine, o, p)
		} else if short, _ := errors.AsType[*Shortage](err); short.Need <= short.Free ||
			strings.Contains(err.Error(), " -") && !strings.Contains(err.Error(), " --") {
			t.Fatal(err)
		}
	})
}

func optional[T any](t *rapid.T, name string, values *rapid.Generator[T]) (o contract.Optional[T]) {
	if value := rapid.Ptr(values, true).Draw(t, name); value != nil {
		return contract.Some(*value)
	}
	return o
}

// countExperts checks each layer's counts, and adds up their bytes.
func countExperts(t rapid.TB, m *Model, machine Machine, p *Plan) (inVRAM, inRAM, ring, lent int64) {
	t.Helper()
	for layer, bytes := range m.ExpertBytes {
		count, slots, lendable := m.Experts[layer], p.Slots[layer], 0
		held := count
		if p.Lendable != nil {
			lendable = p.Lendable[layer]
		}
		if machine.GPU == nil {
			if p.Held != nil && lendable > p.Held[layer] {
				t.Fatalf("layer %d lends %d of %d places", layer, lendable, p.Held[layer])
			}
			lendable = 0
		}
		lent += int64(lendable) * bytes
		if p.Held != nil {
			if held = p.Held[layer] + 1; held < 1 || slots-lendable+held-1 > count {
				t.Fatalf("layer %d has %d experts in VRAM and %d in RAM", layer, slots, held-1)
			}
		}
		if slots < lendable || slots > count {
			t.Fatalf("layer %d has %d slots", layer, slots)
		}
		inVRAM += int64(slots) * bytes
		inRAM += int64(held) * bytes
		if p.StreamRows > 0 && layer < m.mainLayers() {
			ring = max(ring, 2*int64(count-slots+lendable)*bytes)
		}
	}
	return inVRAM, inRAM, ring, lent
}

// The saved prefixes in RAM have keys in VRAM, which must not crowd a small card.
func TestMoreRAMCostsASmallCardLittle(t *testing.T) {
	for _, vram := range []int64{5500 << 20, 7500 << 20, 11500 << 20} {
		with := func(ram int64) *Plan {
			return mustMake(t, released(), Machine{RAM: ram, TotalRAM: ram, GPU: &GPU{VRAM: vram}}, contract.Settings{})
		}
		usual, large := with(48*gib), with(256*gib)
		if sum(large.Slots) < sum(usual.Slots)*8/10 || large.StreamRows != usual.StreamRows {
			t.Errorf("with %d MiB of VRAM, more RAM turns %d slots into %d, and streaming from %d rows into %d",
				vram>>20, sum(usual.Slots), sum(large.Slots), usual.StreamRows, large.StreamRows)
		}
	}
}
