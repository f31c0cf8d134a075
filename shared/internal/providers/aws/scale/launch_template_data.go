package scale

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/muster/muster/shared/internal/providers/aws/awskind"
	"github.com/muster/muster/shared/internal/resource"
)

func contentOfTemplate(d *ec2types.ResponseLaunchTemplateData) launchContent {
	if d == nil {
		return launchContent{}.filled()
	}
	c := launchContent{
		ImageID: aws.ToString(d.ImageId), InstanceType: string(d.InstanceType), SecurityGroups: d.SecurityGroupIds,
		KeyName: aws.ToString(d.KeyName), UserData: aws.ToString(d.UserData), EBSOptimized: d.EbsOptimized,
		Volumes: volumeSet{},
	}
	for _, nic := range d.NetworkInterfaces {
		if aws.ToInt32(nic.DeviceIndex) == 0 && aws.ToInt32(nic.NetworkCardIndex) == 0 {
			c.SecurityGroups, c.PublicIP = nic.Groups, nic.AssociatePublicIpAddress
		}
	}
	if profile := d.IamInstanceProfile; profile != nil {
		c.InstanceProfile = cmp.Or(aws.ToString(profile.Arn), aws.ToString(profile.Name))
	}
	if d.Monitoring != nil {
		c.Monitoring = d.Monitoring.Enabled
	}
	if m := d.MetadataOptions; m != nil {
		c.Metadata = launchMetadata{string(m.HttpEndpoint), string(m.HttpTokens), m.HttpPutResponseHopLimit}
	}
	for _, device := range d.BlockDeviceMappings {
		volume := launchVolume{Device: aws.ToString(device.DeviceName), Ephemeral: aws.ToString(device.VirtualName)}
		if e := device.Ebs; e != nil {
			volume.Size, volume.Type, volume.Snapshot = e.VolumeSize, string(e.VolumeType), aws.ToString(e.SnapshotId)
			volume.IOPS, volume.Throughput = e.Iops, e.Throughput
			volume.Encrypted, volume.DeleteOnTermination = e.Encrypted, e.DeleteOnTermination
		}
		c.Volumes[volume.Device] = volume
	}
	return c.filled()
}

// forTemplate lays the content over an earlier version, which may be nil, so that what a spec cannot set survives.
// EC2's own SourceVersion would also bring back the fields that the item has dropped.
func (c launchContent) forTemplate(
	before *ec2types.ResponseLaunchTemplateData,
) (*ec2types.RequestLaunchTemplateData, error) {
	d := &ec2types.RequestLaunchTemplateData{}
	// The two types have the same fields, under different type names.
	encoded, err := json.Marshal(before)
	if err == nil {
		err = json.Unmarshal(encoded, d)
	}
	if err != nil {
		return nil, resource.Permanentf("copy the current version: %w", err)
	}
	c = c.filled()
	d.ImageId, d.KeyName = awskind.UnlessEmpty(c.ImageID), awskind.UnlessEmpty(c.KeyName)
	d.InstanceType = ec2types.InstanceType(c.InstanceType)
	d.UserData, d.EbsOptimized = awskind.UnlessEmpty(c.UserData), c.EBSOptimized
	d.Monitoring = &ec2types.LaunchTemplatesMonitoringRequest{Enabled: c.Monitoring}
	switch {
	case c.InstanceProfile == "":
		d.IamInstanceProfile = nil
	case strings.HasPrefix(c.InstanceProfile, "arn:"):
		d.IamInstanceProfile = &ec2types.LaunchTemplateIamInstanceProfileSpecificationRequest{Arn: &c.InstanceProfile}
	default:
		d.IamInstanceProfile = &ec2types.LaunchTemplateIamInstanceProfileSpecificationRequest{Name: &c.InstanceProfile}
	}
	c.setMetadata(d)
	c.setNetwork(d)
	c.setVolumes(d)
	return d, nil
}

// sameBeyondContent reports whether two versions agree in all that a spec cannot set.
func sameBeyondContent(a, b *ec2types.ResponseLaunchTemplateData) bool {
	content := contentOfTemplate(a)
	onA, errA := content.forTemplate(a)
	onB, errB := content.forTemplate(b)
	return errA == nil && errB == nil && reflect.DeepEqual(onA, onB)
}

func (c launchContent) setMetadata(d *ec2types.RequestLaunchTemplateData) {
	m := cmp.Or(d.MetadataOptions, &ec2types.LaunchTemplateInstanceMetadataOptionsRequest{})
	m.HttpEndpoint = ec2types.LaunchTemplateInstanceMetadataEndpointState(c.Metadata.Endpoint)
	m.HttpTokens, m.HttpPutResponseHopLimit = ec2types.LaunchTemplateHttpTokensState(c.Metadata.Tokens), c.Metadata.HopLimit
	if d.MetadataOptions = m; *m == (ec2types.LaunchTemplateInstanceMetadataOptionsRequest{}) {
		d.MetadataOptions = nil
	}
}

// setNetwork puts the security groups on the first interface where there is one, as EC2 demands. A public address
// needs one.
func (c launchContent) setNetwork(d *ec2types.RequestLaunchTemplateData) {
	type nic = ec2types.LaunchTemplateInstanceNetworkInterfaceSpecificationRequest
	if len(c.SecurityGroups) > 0 {
		d.SecurityGroups = nil
	}
	bare := nic{DeviceIndex: new(int32(0)), DeleteOnTermination: new(true)}
	i := slices.IndexFunc(d.NetworkInterfaces, func(n nic) bool {
		return aws.ToInt32(n.DeviceIndex) == 0 && aws.ToInt32(n.NetworkCardIndex) == 0
	})
	if i < 0 {
		i, d.NetworkInterfaces = len(d.NetworkInterfaces), append(d.NetworkInterfaces, bare)
	}
	first := &d.NetworkInterfaces[i]
	first.Groups, first.AssociatePublicIpAddress = nil, c.PublicIP
	if reflect.DeepEqual(d.NetworkInterfaces, []nic{bare}) {
		d.NetworkInterfaces, d.SecurityGroupIds = nil, c.SecurityGroups
		return
	}
	first.Groups, d.SecurityGroupIds = c.SecurityGroups, nil
}

func (c launchContent) setVolumes(d *ec2types.RequestLaunchTemplateData) {
	before := map[string]ec2types.LaunchTemplateEbsBlockDeviceRequest{}
	for _, device := range d.BlockDeviceMappings {
		if device.Ebs != nil {
			before[aws.ToString(device.DeviceName)] = *device.Ebs
		}
	}
	d.BlockDeviceMappings = nil
	for _, v := range c.Volumes.sorted() {
		device := ec2types.LaunchTemplateBlockDeviceMappingRequest{
			DeviceName: &v.Device, VirtualName: awskind.UnlessEmpty(v.Ephemeral),
		}
		switch {
		case v.isEBS():
			e := before[v.Device]
			e.VolumeSize, e.VolumeType, e.SnapshotId = v.Size, ec2types.VolumeType(v.Type), awskind.UnlessEmpty(v.Snapshot)
			e.Iops, e.Throughput, e.Encrypted, e.DeleteOnTermination = v.IOPS, v.Throughput, v.Encrypted, v.DeleteOnTermination
			device.Ebs = &e
		case v.Ephemeral == "":
			device.NoDevice = new("")
		}
		d.BlockDeviceMappings = append(d.BlockDeviceMappings, device)
	}
}
