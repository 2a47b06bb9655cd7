package lab

// CheckImage is the image that "make dist" builds for "kubectl rdma check". "make e2e" builds it too.
const CheckImage = "localhost/rdma-check:lab"

func init() {
	labDisk = append(labDisk, struct{ name, cached string }{"rdma-check.tar", "check-image/rdma-check-lab.oci.tar"})
}
