package wire

import "time"

// The values of CreateSandboxRequest.ImagePull.
const (
	PullMissing = "missing" // use an earlier conversion, if there is one
	PullAlways  = "always"  // ask the registry what the tag names now
)

// ImageInfo describes an OCI image that the organization has converted.
type ImageInfo struct {
	Reference   string    `json:"reference" doc:"Spelled in full, as in docker.io/library/python:3.12."`
	Digest      string    `json:"digest" doc:"Of the linux/amd64 manifest that was converted."`
	SizeBytes   int64     `json:"size_bytes" doc:"Of its converted layers, some of which other images may share."`
	ConvertedAt time.Time `json:"converted_at"`
}

// ImageConversion is the build that a create waits for, or has waited for.
type ImageConversion struct {
	Image    string `json:"image"`
	BuildID  string `json:"job_id"`
	Template string `json:"template_name" doc:"With job_id, it gives the routes of the build and its log."`
	State    string `json:"state" enum:"queued,running,succeeded,failed"`
	Progress string `json:"progress" doc:"What it waits for, or the latest line of its log."`
}
