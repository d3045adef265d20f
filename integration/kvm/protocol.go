package main

// The runner and its machine's init are one program, and speak gob over a
// virtio serial port: an empty report, the job, reports until one is Done.

type job struct {
	Program string
	Args    []string
	Env     []string
	Dir     string
	// Images are directories of the image cache that every VM needs.
	Images []string
}

type report struct {
	Stdout, Stderr []byte
	Done           bool
	Status         int
}

// What the init finds in the machine, and makes of it.
const (
	hostFilesTag  = "host"
	modulesDevice = "/dev/vda"
	scratchDevice = "/dev/vdb"
	scratchDir    = "/scratch"
	scratchTemp   = scratchDir + "/tmp"
)
