package build

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"sandbar/internal/build/dockerfile"
	"sandbar/internal/build/fstree"
	"sandbar/internal/sandbox"
)

func TestGroupLayers(t *testing.T) {
	for count := range 129 {
		layers := make([]int, count)
		groups := groupLayers(layers)
		if len(groups) > maxImageLayers || len(slices.Concat(groups...)) != count || count > 0 && len(groups[len(groups)-1]) != 1 {
			t.Errorf("%d layers became %v", count, groups)
		}
	}
}

// jobOf has no table and no VM, so it serves only steps that write nothing.
func jobOf(t *testing.T, recipe sandbox.Recipe, parent sandbox.Image) *job {
	t.Helper()
	builder := &Builder{ShortOfDisk: func(int64) bool { return false }}
	j := builder.newJob(&sandbox.Build{Recipe: &recipe, Base: &sandbox.Release{Image: parent}}, nil)
	j.dir = t.TempDir()
	return j
}

func parse(t *testing.T, text string) sandbox.Recipe {
	t.Helper()
	recipe, err := dockerfile.Parse(text, dockerfile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return recipe
}

func planOf(t *testing.T, steps ...sandbox.Step) (sandbox.Image, error) {
	t.Helper()
	planned, err := jobOf(t, sandbox.Recipe{FromImage: "scratch", Steps: steps}, sandbox.Image{}).planStage(t.Context(), 0)
	if err != nil {
		return sandbox.Image{}, err
	}
	return planned.image, nil
}

func TestVariables(t *testing.T) {
	recipe := parse(t, `FROM scratch
ENV A=old
ENV A=new B=$A C='$A' D="${NONE:-x y}" PATH=/opt:$PATH
ARG A=arg DIR=one
WORKDIR /$DIR
WORKDIR ../$A
ENV DIR=last
WORKDIR $DIR`)
	image, err := planOf(t, append(recipe.Steps,
		sandbox.Step{Kind: sandbox.StepEnv, Expand: sandbox.ExpandVars, Vars: []sandbox.Var{{Name: "E", Value: `it's "$A" \n`}}})...)
	want := map[string]string{"A": "new", "B": "old", "C": "$A", "DIR": "last", "D": "x y", "PATH": "/opt:" + defaultPath, "E": `it's "arg" \n`}
	if err != nil || !maps.Equal(image.Env, want) || image.Workdir != "/arg/last" {
		t.Errorf("got %+v, %v", image, err)
	}

	double := sandbox.Step{Kind: sandbox.StepEnv, Expand: sandbox.ExpandVars, Vars: []sandbox.Var{{Name: "A", Value: "x$A$A"}}}
	if _, err := planOf(t, slices.Repeat([]sandbox.Step{double}, 60)...); sandbox.CodeOf(err) != sandbox.CodeInvalid {
		t.Errorf("a variable that doubles 60 times gives %v", err)
	}
}

func TestInheritedCommands(t *testing.T) {
	parent := sandbox.Image{
		Start: []string{"entry", "old"}, Ready: []string{"probe"},
		ForChildren: &sandbox.ForChildren{Shell: []string{"bash", "-ec"}, Entrypoint: []string{"entry"}},
	}
	for text, want := range map[string]string{
		`ENV A=b`:          "entry old / probe",
		`CMD ["new"]`:      "entry new / ",
		`CMD new one`:      "entry bash -ec new one / ",
		`ENTRYPOINT ["e"]`: "e / ",
		`HEALTHCHECK NONE`: "entry old / ",
		"ENTRYPOINT []":    " / ",
		"CMD [\"c\"]\nENTRYPOINT [\"e\"]\nHEALTHCHECK CMD h":        "e c / bash -ec h",
		"CMD [\"c\"]\nFROM first\nENTRYPOINT [\"e\"]":               "e / ",
		"CMD [\"c\"]\nFROM first":                                   "entry c / ",
		"SHELL [\"zsh\", \"-c\"]\nFROM first\nENTRYPOINT e":         "zsh -c e / ",
		"ONBUILD CMD [\"t\"]":                                       "entry old / probe",
		"ONBUILD CMD [\"t\"]\nFROM first":                           "entry t / ",
		"ONBUILD CMD [\"t\"]\nFROM first AS b\nCMD [\"b\"]\nFROM b": "entry b / ",
	} {
		j := jobOf(t, parse(t, "FROM parent AS first\n"+text), parent)
		j.Parents = map[string]*sandbox.Release{"parent": j.Base}
		if err := j.makeRelease(t.Context()); err != nil {
			t.Fatal(err)
		}
		start, ready := j.Recipe.Start, j.Recipe.Ready
		if len(start)+len(ready) == 0 {
			start, ready = j.release.Image.Start, j.release.Image.Ready
		}
		if got := strings.Join(start, " ") + " / " + strings.Join(ready, " "); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestWhatAChildInherits(t *testing.T) {
	parent := sandbox.Image{
		Startup: sandbox.Startup{Systemd: sandbox.SystemdAuto, Restart: sandbox.RestartAlways}, Ports: []int{80},
		ForChildren: &sandbox.ForChildren{Shell: []string{"bash", "-c"}, OnBuild: []string{"ENV PORT=8000"}},
	}
	recipe := parse(t, "FROM parent\nEXPOSE $PORT-8001/tcp 53/udp 80\nONBUILD RUN make")
	recipe.Restart = sandbox.RestartNever
	j := jobOf(t, recipe, parent)
	err := j.makeRelease(t.Context())
	image := j.release.Image
	if err != nil || image.Startup != (sandbox.Startup{Systemd: sandbox.SystemdAuto}) || !slices.Equal(image.Ports, []int{80, 8000, 8001}) ||
		!reflect.DeepEqual(image.ForChildren, &sandbox.ForChildren{Shell: []string{"bash", "-c"}, OnBuild: []string{"RUN make"}}) {
		t.Errorf("got %+v, %v", image, err)
	}
}

func TestStepsThatCannotBePlanned(t *testing.T) {
	for text, want := range map[string]string{
		"EXPOSE http":                                "is not a port",
		"COPY --chmod=10000 <<E /a\nE":               "neither octal",
		"COPY --chmod=u+q <<E /a\nE":                 "neither octal",
		"ADD --checksum=sha256:0 a /a":               "for one URL",
		"ADD --checksum=md5:0 http://a.test/ /a":     "is not a digest",
		"ADD git@a.test:b/c.git /a":                  "no SSH agent",
		"ADD a /a":                                   "the build has none",
		"COPY --from=scratch a /a":                   `"a" is not in scratch`,
		"RUN --mount=type=secret,id=a,required true": `not given the secret "a"`,
		"RUN --mount=type=tmpfs,target=/ true":       "on /",
		"RUN --mount=type=$NONE,target=/a true":      "unsupported mount type",
	} {
		err := jobOf(t, parse(t, "FROM scratch\n"+text), sandbox.Image{}).makeRelease(t.Context())
		if !onlyForUser(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func TestStagesThatOnBuildNames(t *testing.T) {
	long := "FROM scratch AS long\n" + strings.Repeat("ENV A=b\n", sandbox.MaxSteps)
	for _, tt := range []struct{ trigger, before, want string }{
		{"COPY --from=tools a /", "FROM scratch AS tools", `"a" is not in tools`},
		{"COPY --from=tools a /", "FROM --platform=linux/arm64 scratch AS tools", "line 1: FROM --platform"},
		{"COPY --from=tools a /", "FROM scratch AS tools\nRUN --device=gpu true", "line 2: RUN --device"},
		{"COPY --from=tools a /", "FROM scratch AS tools\nCOPY --from=last a /", "line 2: from=last must name a stage"},
		{"COPY --from=tools a /", "FROM scratch AS tools\nRUN []", "step tools/1"},
		{"COPY --from=tools a /", "FROM scratch AS tools\nCOPY a /", "the build has none"},
		{"COPY --from=long a /", long + "ENV A=b", "the limit is 256"},
		{"COPY --from=4 a /", long + strings.Repeat(strings.Replace(long, "scratch", "long", 1), 4), "steps in all"},
		{"COPY --from=LAST a /", "", "from=LAST must name a stage"},
		{"RUN --mount=from=3,target=/a true", "", "from=3 must name a stage"},
	} {
		parent := sandbox.Image{ForChildren: &sandbox.ForChildren{OnBuild: []string{tt.trigger}}}
		j := jobOf(t, parse(t, tt.before+"\nFROM parent AS last"), parent)
		if err := j.Recipe.Check(); err != nil {
			t.Errorf("%.60q is refused though nothing is known to use it: %v", tt.before, err)
		}
		if err := j.makeRelease(t.Context()); !onlyForUser(err) || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%q after %.60q gives %v, want %q", tt.trigger, tt.before, err, tt.want)
		}
	}
}

func TestFlagsSpareAnArchivesContent(t *testing.T) {
	pack := func(files map[string][]byte) *bytes.Buffer {
		var entries []fstree.Entry
		for name, content := range files {
			entries = append(entries, fstree.Entry{Name: name, Node: fstree.NewFile(content)})
		}
		var packed bytes.Buffer
		if err := fstree.WriteTar(t.Context(), &packed, entries, fstree.TarOptions{}); err != nil {
			t.Fatal(err)
		}
		return &packed
	}
	for text, want := range map[string]string{
		"ADD --chmod=700 --exclude=*.md * /to/":                "inner.md:644 plain:700",
		"ADD --chmod=700 --exclude=*.tar a.tar /to/":           "inner.md:644",
		"ADD --chmod=700 --exclude=*.md --unpack=false * /to/": "a.tar:700 plain:700",
	} {
		j := jobOf(t, parse(t, "FROM scratch\n"+text), sandbox.Image{})
		j.spool, _ = j.newSpool()
		defer j.closeSources()
		var err error
		j.contexts["upload"], err = j.spool.ReadFiles(t.Context(), pack(map[string][]byte{
			"a.tar": pack(map[string][]byte{"inner.md": nil}).Bytes(), "outer.md": nil, "plain": nil,
		}))
		if err != nil {
			t.Fatal(err)
		}
		step := j.Recipe.Steps[0]
		step.Context = "upload"
		planned, err := planner{job: j, stage: new(stage)}.planCopy(t.Context(), step)
		var sent bytes.Buffer
		if err := errors.Join(err, fstree.WriteTar(t.Context(), &sent, planned.entries, fstree.TarOptions{Chmod: planned.chmod})); err != nil {
			t.Fatal(err)
		}
		var got []string
		for reader := tar.NewReader(&sent); ; {
			header, err := reader.Next()
			if err != nil {
				break
			}
			got = append(got, fmt.Sprintf("%s:%o", header.Name, header.Mode))
		}
		if strings.Join(got, " ") != want || planned.DirMode != nil {
			t.Errorf("%q writes %q, in a directory of the mode %v; want %q", text, got, planned.DirMode, want)
		}
	}
}

func TestChmod(t *testing.T) {
	for _, tt := range []struct {
		text       string
		from, want fs.FileMode
	}{
		{"0", 0o644, 0},
		{"4755", 0o644, fs.ModeSetuid | 0o755},
		{"01777", fs.ModeDir, fs.ModeSticky | 0o777},
		{"+x", 0o644, 0o755},
		{"u=rwX,go=rX", 0o600, 0o644},
		{"u=rwX,go=rX", fs.ModeDir | 0o600, 0o755},
		{"g+s,o-r", 0o644, fs.ModeSetgid | 0o640},
	} {
		if chmod, err := parseChmod(tt.text); err != nil || chmod(tt.from)&^fs.ModeDir != tt.want {
			t.Errorf("%s of %s is not %s (%v)", tt.text, tt.from, tt.want, err)
		}
	}
}

func TestSecretsAreNoPartOfACacheKey(t *testing.T) {
	keyWith := func(secret string) string {
		recipe := parse(t, "FROM scratch\nRUN --mount=type=secret,id=a --mount=type=secret,id=a,env=A true")
		recipe.Secrets = map[string][]byte{"a": []byte(secret)}
		planned, err := jobOf(t, recipe, sandbox.Image{}).planStage(t.Context(), 0)
		if err != nil {
			t.Fatal(err)
		}
		return planned.key
	}
	if keyWith("one") != keyWith("two") {
		t.Error("a secret's value changes the key")
	}
}

func TestLoginGoesToOneRegistry(t *testing.T) {
	const two = "FROM ghcr.io/team/builder\nFROM python\nCOPY --from=0 /a /a"
	for _, tt := range []struct{ text, registry, want string }{
		{"FROM ghcr.io/team/builder\nFROM parent\nCOPY --from=0 /a /a", "", "ghcr.io/team/builder"},
		{two, "ghcr.io", "ghcr.io/team/builder"},
		{two, "index.docker.io", "python"},
		{two, "", "refused refused"},
	} {
		j := jobOf(t, parse(t, tt.text), sandbox.Image{})
		if j.Recipe.Login = (&sandbox.RegistryLogin{Registry: tt.registry}); j.Recipe.FromTemplate != "parent" {
			j.Recipe.FromTemplate = ""
		}
		var sent []string
		for _, image := range []string{"ghcr.io/team/builder", "python"} {
			if login, err := j.loginFor(image); err != nil {
				sent = append(sent, "refused")
			} else if login != nil {
				sent = append(sent, image)
			}
		}
		if got := strings.Join(sent, " "); got != tt.want {
			t.Errorf("%q with a login for %q: got %q, want %q", tt.text, tt.registry, got, tt.want)
		}
	}
}
